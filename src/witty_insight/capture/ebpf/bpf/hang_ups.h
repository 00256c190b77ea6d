/* Reports the signs that one side is ending a socket. If none comes before the close, the client ended it.
 *
 * The server's FIN counts only once the client has read up to it: a client that leaves earlier has cut the response
 * itself. In TLS, the side that sends an alert has hung up, even if it then waits for the other to close. */
#pragma once
#include "sockets.h"

#define ALERT_OF_TLS13 "\x17\x03\x03\x00\x13"
#define ALERT_OF_TLS12 "\x15\x03\x03\x00"
#define TLS_HEAD 5

enum { ESTABLISHED = 1, CLOSE_WAIT = 8 };
enum { TIMED_OUT = -110, UNREACHABLE = -113 };

SEPARATE int send_hang_up(u64 sock, u64 flags)
{
    struct socket_state *socket = map_lookup(&sockets, &sock);
    struct connection *connection = socket ? map_lookup(&connections, &socket->key) : 0;
    if (!connection || socket->has_ended)
        return 0;
    socket->has_ended = !(flags & BY_ALERT);
    struct record head = head_of(&socket->key, connection, CLOSED, boot_ns());
    head.flags |= STILL_OPEN | flags;
    send_head(&head);
    return 0;
}

INLINE u64 head_before(u64 end, u64 size, u64 record_size)
{
    return size < record_size ? 0 : first_word(end - record_size, TLS_HEAD);
}

/* Takes what a TLS client has read or written. Some read a record's head by itself. An alert has two bytes, and in
 * TLS 1.3 only that size shows it, so hang_ups.py checks it against the plaintext. */
SEPARATE int take_alert(u64 sock, u64 direction, u64 from, u64 size)
{
    u64 end = from + size, word = head_before(end, size, size == TLS_HEAD ? TLS_HEAD : 24);
    if (STARTS(word, ALERT_OF_TLS13) || (size == TLS_HEAD && STARTS(word, ALERT_OF_TLS12)) ||
        head_before(end, size, 31) == WORD(ALERT_OF_TLS12 "\x1a") || /* AES-GCM */
        head_before(end, size, 23) == WORD(ALERT_OF_TLS12 "\x12"))   /* ChaCha20 */
        return send_hang_up(sock, BY_ALERT | (direction == SENT ? BY_CLIENT : BY_SERVER));
    return 0;
}

INLINE u8 state_of(u64 sock)
{
    u8 state = 0;
    read_kernel(&state, sizeof(state), (void *)&((struct sock_common *)sock)->skc_state);
    return state;
}

/* Takes a read that gave no bytes. A connection that breaks down counts as ended by the server. */
INLINE void take_empty_read(u64 sock, long result)
{
    if (result || state_of(sock) == CLOSE_WAIT)
        send_hang_up(sock, BY_SERVER);
}

/* It reads no process's memory, and passes over every socket that no recorded process has used. */
SEC("tp_btf/tcp_receive_reset")
int on_reset(u64 *arguments)
{
    u64 sock; /* Copied, so that the verifier takes it for a number. */
    read_kernel(&sock, sizeof(sock), arguments);
    u8 state = state_of(sock);
    if (state == ESTABLISHED || state == CLOSE_WAIT)
        send_hang_up(sock, BY_SERVER);
    return 0;
}
