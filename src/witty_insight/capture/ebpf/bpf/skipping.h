/* Leaves out the bodies of HTTP/1 exchanges that are no model calls. In any doubt, bytes are handed on. */
#pragma once
#include "output.h"
#include "text.h"

/* What is handed on of a skipped message: enough for its head. */
#define HEAD_ROOM (16 * KB)
/* A careless client may label a call as a file, so an upload gets more. */
#define UPLOAD_ROOM (KB * KB)

enum verdict { MAY_BE_CALL, NO_CALL, UPLOAD };

/* Whether the bytes open a request. If there are fewer than 8, they need only begin like one. */
SEPARATE int opens_request(u64 word, u64 size)
{
    u64 seen = size < 8 ? (1ull << 8 * size) - 1 : ~0ull;
#define OPENS(text) !((word ^ WORD(text)) & MASK(text) & seen)
    return OPENS("POST /") || OPENS("GET /") || OPENS("PUT /") || OPENS("HEAD /") || OPENS("POST htt") ||
           OPENS("GET http") || OPENS("PUT http") || OPENS("HEAD htt") || OPENS("PATCH ") ||
           OPENS("DELETE ") || OPENS("OPTIONS ");
#undef OPENS
}

#define ENDS(end, text) (FIND((end) - (sizeof(text) - 1), sizeof(text) - 1, text) == 0)

/* Judges a request by its head. A test checks that dialects.may_be_call refuses all that is NO_CALL here. */
INLINE enum verdict judge_request(u64 from, u64 size)
{
    int line = FIND(from, size, " HTTP/1.");
    if (line < 0)
        return MAY_BE_CALL;
    int query = FIND(from, line, "?");
    u64 path = from + (query < 0 ? line : query);
    int head = FIND(from, size, "\r\n\r\n");
    u64 word = first_word(from, size);
    if (STARTS(word, "GET ") || STARTS(word, "HEAD ")) {
        int pipelined = head >= 0 && head + 4 < size;
        /* A socket for calls, or the fetch of a reply that was made in the background. */
        int wanted = FIND(from, path - from, "esponses") >= 0 || FIND(from, path - from, "realtime") >= 0 ||
                     FIND(from, path - from, "BidiGene") >= 0;
        return pipelined || wanted ? MAY_BE_CALL : NO_CALL;
    }
    if (!STARTS(word, "POST "))
        return NO_CALL;
    if ((ENDS(path, "beddings") && ENDS(path - 8, "em")) || ENDS(path, "/embed") || ENDS(path, "/rerank") ||
        (ENDS(path, "_tokens") && ENDS(path - 7, "count")) || (ENDS(path, "tokens") && ENDS(path - 6, "count")))
        return NO_CALL;
    int type = FIND(from, head < 0 ? size : head, "nt-type:");
    if (type < 0)
        return MAY_BE_CALL;
    from += type;
    int length = FIND(from, size - type, "\r");
    if (length < 0)
        return MAY_BE_CALL;
    if (FIND(from, length, "multipar") >= 0 || FIND(from, length, "/octet-s") >= 0 ||
        FIND(from, length, "/x-git-") >= 0)
        return UPLOAD;
    return MAY_BE_CALL;
}

/* Takes note of a transfer at `offset`, and returns the offset from which its direction is skipped, or 0.
 *
 * Lengths are not followed. Skipping starts only with a request that comes after an answer, so not inside a
 * body that quotes one. It ends with anything that looks like a request. */
INLINE u64 follow_turn(struct connection *connection, enum kind direction, u64 offset, u64 from, u64 size)
{
    struct turn *turn = &connection->turn;
    int first = !connection->sent && !connection->received;
    if (!first && !turn->asks)
        return 0;
    if (!first && direction != turn->asks) {
        turn->answered = 1;
        if (!turn->unwanted)
            return 0;
        if (STARTS(first_word(from, size), "HTTP/1."))
            turn->answer_until = offset + HEAD_ROOM;
        return turn->answer_until;
    }
    int in_turn = first || turn->answered;
    turn->answered = 0;
    if (!opens_request(first_word(from, size), size) || (!in_turn && size < 5))
        return turn->request_until;
    turn->asks = direction;
    /* Of a server's side, only the heads are of use. */
    enum verdict verdict = direction == RECEIVED ? NO_CALL : in_turn ? judge_request(from, size) : MAY_BE_CALL;
    turn->unwanted = verdict == NO_CALL;
    turn->answer_until = 0;
    turn->request_until = verdict == MAY_BE_CALL ? 0 : offset + (verdict == UPLOAD ? UPLOAD_ROOM : HEAD_ROOM);
    return turn->request_until;
}
