/* TCP sockets, sorted by their first bytes: plain HTTP, a TLS client, or nothing to us. */
#pragma once
#include "connections.h"
#include "scope.h"

/* Enough for a ClientHello, the rest of the handshake and the first record of data. */
#define SEALED_ROOM (8 * KB)
/* How many writes it may take to get through a proxy. */
#define TUNNEL_WRITES 32
/* No address in a process has this bit, so no TLS library's handle has. */
#define SOCKET_HANDLE (1ull << 63)

enum { INET = 2, INET6 = 10 };

struct in6_addr {
    u8 bytes[16];
};

struct sock_common {
    u32 skc_daddr;
    u16 skc_dport;
    u16 skc_family;
    u8 skc_state;
    struct in6_addr skc_v6_daddr;
} RELOCATED;

struct tcp_sock {
    u32 write_seq;
} RELOCATED;

enum stage { UNDECIDED, SERVING_TUNNEL, FOLLOWED, IGNORED };

struct socket_state {
    struct connection_key key; /* Of the process that first used it. The handle is its inode. */
    u32 write_seq;             /* TCP's count of what it has taken, as of the last write that we saw. */
    u8 stage;
    u8 is_sealed;
    u8 has_ended; /* Whether a sure sign of its end has been sent. */
    u8 tunnel_writes;
    u64 client;     /* The key in `scope` of the process that connected it, where handshakes are delayed. */
    u64 delayed_ns; /* When its handshake was first kept back. */
};

/* By the address of the kernel's `struct sock`. LRU, because an MPTCP socket ends unannounced. */
MAP(sockets, MAP_LRU_HASH, 65536, u64, struct socket_state);

struct peer {
    struct in6_addr address;
    u16 family;
    u16 port;
};

INLINE u32 write_seq_of(u64 sock)
{
    return KERNEL_FIELD((struct tcp_sock *)sock, write_seq);
}

/* Sends a head with the server's address, and returns whether there was room. */
INLINE int send_peer(const struct record *head, u64 sock)
{
    struct sock_common *common = (void *)sock;
    struct record *record = ring_reserve(&ring, sizeof(*record) + sizeof(struct peer), 0);
    if (!record)
        return 0;
    *record = *head;
    record->size = sizeof(struct peer);
    struct peer *peer = (void *)(record + 1);
    *peer = (struct peer){.family = KERNEL_FIELD(common, skc_family), .port = KERNEL_FIELD(common, skc_dport)};
    if (peer->family == INET)
        read_kernel(&peer->address, 4, &common->skc_daddr);
    else if (KERNEL_HAS(common->skc_v6_daddr))
        read_kernel(&peer->address, 16, &common->skc_v6_daddr);
    ring_submit(record, unhurried(OF_RING));
    return 1;
}

/* Sorts a socket by its first bytes. Returns PLAIN, SEALED, or 0 if it is undecided or of no interest. */
INLINE u64 sort_socket(struct socket_state *socket, enum kind direction, u64 word, u64 size)
{
    /* A proxy must be seen to serve the requests in a tunnel, or the calls that it passes on would count twice. */
    if (socket->stage == SERVING_TUNNEL) {
        if (direction == RECEIVED && (opens_request(word, size) || STARTS(word, "PRI * HT")))
            return PLAIN;
        if (direction == RECEIVED)
            socket->stage = IGNORED;
        return 0;
    }
    if (direction == RECEIVED && STARTS(word, "HTTP/1.") && !socket->tunnel_writes)
        return PLAIN | EARLY;
    if (direction == RECEIVED && socket->tunnel_writes)
        return 0;
    if (size >= 8 || !socket->tunnel_writes)
        if (opens_request(word, size) || STARTS(word, "PRI * HT"))
            return PLAIN;
    /* The server may have spoken first, as one of HTTP/2 does. Then the client's first bytes decide. */
    if (direction == RECEIVED) {
        if (STARTS(word, "CONNECT "))
            socket->stage = SERVING_TUNNEL;
        if (STARTS(word, "\x16\x03"))
            socket->stage = IGNORED;
        return 0;
    }
    if (STARTS(word, "\x16\x03") && (size < 6 || (u8)(word >> 40) == 1))
        return SEALED;
    /* What follows a request to an HTTP or SOCKS proxy is sorted like a socket of its own. */
    int tunnel = socket->tunnel_writes || STARTS(word, "CONNECT") ||
                 STARTS(word, "\x05") || STARTS(word, "\x04\x01");
    if (!tunnel || ++socket->tunnel_writes > TUNNEL_WRITES)
        socket->stage = IGNORED;
    return 0;
}

SEPARATE int open_socket(u64 sock, u64 direction, u64 from, u64 size)
{
    struct process *process = current_process();
    struct socket_state *socket = map_lookup(&sockets, &sock);
    if (!process || !socket)
        return 0;
    u64 flags = sort_socket(socket, direction, first_word(from, size), size);
    if (!flags)
        return 0;
    socket->key = key_of(process, socket->key.handle);
    /* Another thread, in the other direction, may be here too. */
    struct connection *connection = map_lookup(&connections, &socket->key);
    if (!connection)
        connection = open_with(process, &socket->key, flags);
    if (!connection)
        return 0;
    if (flags & EARLY)
        connection->turn.asks = SENT;
    /* A ClientHello has no name if the client was given an address. */
    if (flags & SEALED) {
        struct record head = head_of(&socket->key, connection, PEER, connection->opened_ns);
        send_peer(&head, sock);
    }
    socket->is_sealed = !!(flags & SEALED);
    socket->stage = FOLLOWED;
    return 0;
}

/* Returns whether later bytes of this system call are of use. */
SEPARATE int socket_transfer(u64 sock, u64 direction, u64 from, u64 size)
{
    struct socket_state *socket = map_lookup(&sockets, &sock);
    struct connection *connection = socket ? map_lookup(&connections, &socket->key) : 0;
    if (!connection)
        return 0;
    if (connection->flags & SEALED) {
        if (direction == RECEIVED || connection->sent >= SEALED_ROOM)
            return 1;
        size = size < SEALED_ROOM ? size : SEALED_ROOM;
    }
    transfer(&socket->key, connection, direction == SENT ? SENT : RECEIVED, from, size, boot_ns());
    return 1;
}

SEPARATE int end_socket(u64 sock)
{
    struct socket_state *socket = map_lookup(&sockets, &sock);
    if (!socket)
        return 0;
    close_connection(&socket->key);
    map_delete(&sockets, &sock);
    return 0;
}

SEPARATE int begin_socket(u64 sock, u64 handle)
{
    struct socket_state *known = map_lookup(&sockets, &sock);
    /* A thread in the other direction may have been first. */
    if (known && (known->key.handle != handle ||
                  (known->stage == FOLLOWED && !map_lookup(&connections, &known->key))))
        end_socket(sock);
    struct socket_state fresh = {.key = {.handle = handle}};
    return map_update(&sockets, &sock, &fresh, IF_ABSENT);
}

/* This comes once the last descriptor is closed, in whichever process, and it reads no process's memory. */
SEC("tp_btf/tcp_destroy_sock")
int on_socket_end(u64 *arguments)
{
    u64 sock; /* Copied, so that the verifier takes it for a number. */
    read_kernel(&sock, sizeof(sock), arguments);
    return end_socket(sock);
}
