/* Go's crypto/tls. A goroutine moves between threads, so a call is known by its goroutine. */
#pragma once
#include "connections.h"
#include "registers.h"
#include "scope.h"

/* The first fields of a goroutine. */
struct go_stack {
    u64 low;
    u64 high;
};

struct go_read {
    u64 handle;
    u64 buffer;
    u64 stack_high; /* If the buffer is on the stack, which may move during the call; else 0. */
    u64 was_open;
};

MAP(go_reads, MAP_LRU_HASH, 32768, struct connection_key, struct go_read);

/* Copies on entry, or another goroutine could read the answer first. Write takes all the bytes or fails. */
SEC("uprobe/site")
int go_write(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process || !GO_WORD3(registers))
        return 0;
    struct connection_key key = key_of(process, GO_WORD1(registers));
    struct connection *connection = map_lookup(&connections, &key);
    if (!connection)
        connection = open_connection(process, &key);
    if (connection)
        transfer(&key, connection, SENT, GO_WORD2(registers), GO_WORD3(registers), boot_ns());
    return 0;
}

SEC("uprobe/site")
int go_enter_read(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct connection_key key = key_of(process, GO_WORD1(registers));
    struct go_read read = {key.handle, GO_WORD2(registers), .was_open = !!map_lookup(&connections, &key)};
    key.handle = GOROUTINE(registers);
    struct go_stack stack;
    if (!read_user(&stack, sizeof(stack), (void *)key.handle) && stack.low <= read.buffer &&
        read.buffer < stack.high)
        read.stack_high = stack.high;
    if (map_update(&go_reads, &key, &read, 0))
        count_untracked();
    return 0;
}

/* An ordinary probe, on each of the function's RET instructions. */
SEC("uprobe/site")
int go_leave_read(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct connection_key key = key_of(process, GOROUTINE(registers));
    struct go_read *entered = map_lookup(&go_reads, &key);
    if (!entered)
        return 0;
    struct go_read read = *entered;
    map_delete(&go_reads, &key);
    long size = GO_WORD1(registers);
    if (size <= 0)
        return 0;
    struct go_stack stack;
    if (read.stack_high && !read_user(&stack, sizeof(stack), (void *)key.handle))
        read.buffer += stack.high - read.stack_high;
    key.handle = read.handle;
    struct connection *connection = map_lookup(&connections, &key);
    /* A read that another goroutine's Close has overtaken starts no new connection. */
    if (!connection && !read.was_open)
        connection = open_connection(process, &key);
    if (connection)
        transfer(&key, connection, RECEIVED, read.buffer, size, boot_ns());
    return 0;
}

SEC("uprobe/site")
int go_close(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct connection_key key = key_of(process, GO_WORD1(registers));
    close_connection(&key);
    return 0;
}

/* Ends an old connection at this address that was never closed. One that has received nothing is not old:
 * it is the new one, whose first Write started this handshake. */
SEC("uprobe/site")
int go_handshake(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct connection_key key = key_of(process, GO_WORD1(registers));
    if (offset_of(map_lookup(&connections, &key), RECEIVED))
        close_connection(&key);
    return 0;
}
