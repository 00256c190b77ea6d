/* Probes for functions shaped like OpenSSL's. locators/ says where each one goes. */
#include "connections.h"
#include "effects.h"
#include "go.h"
#include "processes.h"
#include "registers.h"
#include "rustls.h"
#include "scope.h"
#include "syscalls.h"
#include "watched_cgroups.h"

/* The kernel lends the helpers that read memory only to programs that declare a GPL-compatible licence. */
char licence[] SEC("license") = "Dual MIT/GPL";

/* With the stack pointer, calls that nest in one thread stay apart. */
struct call_key {
    u64 thread;
    u64 stack;
};

/* A read or write between its entry and its return. */
struct call {
    u64 handle;
    u64 buffer;
    u64 count_at; /* Where the function puts the number of bytes, or 0 if it returns it. */
    u64 offset;
    u64 entered_ns;
    u64 direction;
};

/* LRU, because a thread that is killed inside a call never returns from it. */
MAP(calls, MAP_LRU_HASH, 16384, struct call_key, struct call);
/* The connections on which a write has yet to return. Another thread can read its answer first. */
MAP(writing, MAP_LRU_HASH, 4096, struct connection_key, u32);

INLINE int enter(u64 *registers, enum kind direction, u64 count_at)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct connection_key key = key_of(process, ARG1(registers));
    struct call_key call_key = {current_pid_tgid(), STACK(registers)};
    struct connection *connection = map_lookup(&connections, &key);
    struct call call = {
        .handle = key.handle,
        .buffer = ARG2(registers),
        .count_at = count_at,
        .offset = offset_of(connection, direction),
        .entered_ns = boot_ns(),
        .direction = direction,
    };
    if (map_update(&calls, &call_key, &call, 0))
        count_untracked();
    if (direction == SENT) {
        u32 yes = 1;
        map_update(&writing, &key, &yes, 0);
        if (connection)
            connection->flags = 0;
    }
    return 0;
}

// Old libbpf knows a probe's section only with a name after the slash.
SEC("uprobe/site") int enter_read(u64 *registers) { return enter(registers, RECEIVED, 0); }
SEC("uprobe/site") int enter_read_ex(u64 *registers) { return enter(registers, RECEIVED, ARG4(registers)); }
SEC("uprobe/site") int enter_write(u64 *registers) { return enter(registers, SENT, 0); }
SEC("uprobe/site") int enter_write_ex(u64 *registers) { return enter(registers, SENT, ARG4(registers)); }
SEC("uprobe/site") int enter_write_ex2(u64 *registers) { return enter(registers, SENT, ARG5(registers)); }

/* OpenSSL 3.3 put flags before the pointer to the count. No pointer is as small as they are. */
SEC("uprobe/site")
int enter_write_internal(u64 *registers)
{
    u64 fourth = ARG4(registers), fifth = ARG5(registers);
    return enter(registers, SENT, fourth < 4 * KB ? fifth : fourth);
}

INLINE void hand_on(struct process *process, const struct connection_key *key, const struct call *call, int result)
{
    if (result <= 0)
        return;
    u64 size = result;
    if (call->count_at && read_user(&size, sizeof(size), (void *)call->count_at)) {
        count_untracked();
        return;
    }
    struct connection *connection = map_lookup(&connections, key);
    /* If the stream has moved since the entry, a probed function inside this one has sent these bytes. */
    if (!size || offset_of(connection, call->direction) != call->offset)
        return;
    if (!connection)
        connection = open_connection(process, key);
    if (!connection)
        return;
    if (call->direction == RECEIVED)
        connection->flags = map_lookup(&writing, key) ? EARLY : 0;
    transfer(key, connection, call->direction, call->buffer, size,
             call->direction == SENT ? call->entered_ns : boot_ns());
}

/* Handles the return of a read or write. Only now is it known how many bytes a write has taken. */
SEC("uretprobe/site")
int leave(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct call_key call_key = {current_pid_tgid(), STACK(registers) - POPPED_BY_RETURN};
    struct call *entered = map_lookup(&calls, &call_key);
    if (!entered)
        return 0;
    struct call call = *entered;
    map_delete(&calls, &call_key);
    struct connection_key key = key_of(process, call.handle);
    hand_on(process, &key, &call, RESULT(registers));
    if (call.direction == SENT)
        map_delete(&writing, &key);
    return 0;
}

/* BoringSSL's state of a handshake starts with the SSL pointer. */
SEC("uprobe/site")
int enter_handshake(u64 *registers)
{
    struct process *process = current_in_scope();
    u64 handle;
    if (!process || read_user(&handle, sizeof(handle), (void *)ARG1(registers)))
        return 0;
    struct connection_key key = key_of(process, handle);
    close_connection(&key);
    return 0;
}

SEC("uprobe/site")
int enter_close(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct connection_key key = key_of(process, ARG1(registers));
    close_connection(&key);
    return 0;
}
