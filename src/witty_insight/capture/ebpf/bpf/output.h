/* The way out of the kernel: records in a ring buffer. */
#pragma once
#include "records.h"

#define KB 1024
/* A burst has to fit whole: programs on several cores fill the ring faster than the loader can drain it. */
#define RING_SIZE (64 * KB * KB)
/* Payload may not use the ring's last part, so that the records which show a loss still fit. */
#define PAYLOAD_ROOM (RING_SIZE - KB * KB)
/* Effects may use only this much of the ring, so that a build never crowds out a model call. */
#define EFFECT_ROOM (RING_SIZE / 2)
/* Below this the loader is left to its timer: a wake-up costs the agent more than the probe does. */
#define WAKE_AT (KB * KB)
#define PIECE (256 * KB)
/* The most pieces that one read or write is sent in. Each adds to the time that the verifier takes. */
#define MOST_PIECES 128

struct {
    int (*type)[MAP_RINGBUF];
    int (*max_entries)[RING_SIZE];
} ring SEC(".maps");

MAP(state, MAP_ARRAY, 1, u32, struct state);

enum reader { OF_RING, OF_QUESTIONS };
/* RING_FORCE_WAKEUP for a reader that dozes, and otherwise 0. The loader sets these. */
MAP(wakeups, MAP_ARRAY, 2, u32, u32);

/* The flags for a record that can wait for its reader's timer, if that is running. */
INLINE u64 unhurried(u32 reader)
{
    u32 *wakeup = map_lookup(&wakeups, &reader);
    return RING_NO_WAKEUP | (wakeup ? *wakeup : 0);
}

INLINE struct state *shared_state(void)
{
    u32 first = 0;
    return map_lookup(&state, &first);
}

INLINE void count_untracked(void)
{
    struct state *shared = shared_state();
    if (shared)
        __sync_fetch_and_add(&shared->untracked, 1);
}

INLINE void count_lost_effect(void)
{
    struct state *shared = shared_state();
    if (shared)
        __sync_fetch_and_add(&shared->lost_effects, 1);
}

INLINE void end_fold_round(void)
{
    struct state *shared = shared_state();
    if (shared)
        __sync_fetch_and_add(&shared->fold_round, 1);
}

INLINE void send_head(const struct record *head)
{
    struct record *record = ring_reserve(&ring, sizeof(*record), 0);
    if (!record) {
        count_untracked();
        return;
    }
    *record = *head;
    ring_submit(record, unhurried(OF_RING));
}

/* Sends up to `capacity` bytes of user memory, and says whether it could. The verifier wants a constant there. */
INLINE int send_piece(const struct record *head, u64 from, u64 size, const u64 capacity)
{
    u64 unread = ring_query(&ring, RING_UNREAD);
    if (unread + capacity > PAYLOAD_ROOM)
        return 0;
    struct record *record = ring_reserve(&ring, sizeof(*record) + capacity, 0);
    if (!record)
        return 0;
    /* In C, the compiler may drop this clamp or apply it to a copy, and the verifier needs to see it. */
    asm volatile("if %0 <= %1 goto +1; %0 = %1" : "+r"(size) : "r"(capacity));
    if (read_user(record + 1, size, (void *)from)) {
        ring_discard(record, RING_NO_WAKEUP);
        return 0;
    }
    *record = *head;
    record->size = size;
    ring_submit(record, capacity == PIECE || unread + capacity >= WAKE_AT ? RING_FORCE_WAKEUP : unhurried(OF_RING));
    return 1;
}

/* Sends at most a PIECE. What does not fit in the ring is left out, and the connection's offsets show it. */
INLINE int send_payload(const struct record *head, u64 from, u64 size)
{
    if (size > 64 * KB)
        return send_piece(head, from, size, PIECE);
    if (size > 16 * KB)
        return send_piece(head, from, size, 64 * KB);
    if (size > 4 * KB)
        return send_piece(head, from, size, 16 * KB);
    if (size > KB)
        return send_piece(head, from, size, 4 * KB);
    if (size > 256)
        return send_piece(head, from, size, KB);
    return send_piece(head, from, size, 256);
}
