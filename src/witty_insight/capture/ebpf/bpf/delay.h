/* Keeps a ClientHello from leaving while its process awaits probes.
 *
 * TCP takes a refused packet for a full queue and offers it again, so nothing has to be undone if the loader
 * goes, and the process itself never waits for us. */
#pragma once
#include "sockets.h"
#include "unprobed.h"

#define SECOND 1000000000ull
/* TCP tries again after 0.2, 0.6, 1.4, 3 and 6.2 seconds, and many clients give a handshake 10. */
#define LONGEST_DELAY (4 * SECOND)
#define LONGEST_SILENCE SECOND
#define IPV6_HEAD 40

enum { REFUSE, PASS };

struct sk_buff {
    struct sock *sk;
} RELOCATED;

/* When a handshake first found the loader silent. The loader keeps setting it to 0 unless it dozes. */
MAP(silence, MAP_ARRAY, 1, u32, u64);

/* Notes which process connected a socket. Call it only for a process that is known to be in the scope. */
INLINE void note_client(u64 sock, u32 fd)
{
    struct process *process = current_process();
    struct socket_state *socket = map_lookup(&sockets, &sock);
    if (!process || !socket)
        return;
    socket->client = current_pid_tgid() >> 32;
    struct file_key none = {};
    if (awaits_probes(process))
        ask(process, CONNECTING, fd, &none, RING_FORCE_WAKEUP);
}

INLINE int is_client_hello(void *packet)
{
    u8 ip, tcp;
    u64 word = 0;
    if (read_packet(packet, 0, &ip, 1))
        return 0;
    u32 at = ip >> 4 == 4 ? (ip & 15) * 4 : IPV6_HEAD;
    if (read_packet(packet, at + 12, &tcp, 1) || read_packet(packet, at + (tcp >> 4) * 4, &word, 6))
        return 0;
    return STARTS(word, "\x16\x03") && word >> 40 == 1;
}

INLINE int has_lasted(u64 *since_ns, u64 limit_ns)
{
    u64 start_ns = *(volatile u64 *)since_ns;
    if (start_ns)
        return boot_ns() - start_ns > limit_ns;
    *since_ns = boot_ns();
    return 0;
}

/* A packet is read only if a process in the scope connected its socket. */
SEC("cgroup_skb/egress")
int on_packet(void *packet)
{
    u64 sock = (u64)KERNEL_FIELD((struct sk_buff *)packet, sk);
    struct socket_state *socket = map_lookup(&sockets, &sock);
    if (!socket || !socket->client)
        return PASS;
    u32 tgid = socket->client, first = 0;
    struct process *process = map_lookup(&scope, &tgid);
    u64 *silent_ns = map_lookup(&silence, &first);
    if (!process || !silent_ns || !awaits_probes(process) || !is_client_hello(packet))
        return PASS;
    if (!has_lasted(silent_ns, LONGEST_SILENCE) && !has_lasted(&socket->delayed_ns, LONGEST_DELAY))
        return REFUSE;
    socket->client = 0;
    send_head(&(struct record){.key = {.pid = process->pid}, .at_ns = boot_ns(), .kind = OVERDUE});
    return PASS;
}
