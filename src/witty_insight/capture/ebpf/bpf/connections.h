/* Connections and their offsets, whichever probe sees the bytes. */
#pragma once
#include "cgroup.h"
#include "folder.h"
#include "output.h"
#include "skipping.h"
#include "tags.h"

#define COMMAND_SIZE (4 * KB)

MAP(connections, MAP_HASH, 32768, struct connection_key, struct connection);

INLINE struct connection_key key_of(const struct process *process, u64 handle)
{
    return (struct connection_key){.image = process->image, .handle = handle, .pid = process->pid};
}

INLINE u64 offset_of(const struct connection *connection, enum kind direction)
{
    if (!connection)
        return 0;
    return direction == SENT ? connection->sent : connection->received;
}

INLINE struct record head_of(const struct connection_key *key, const struct connection *connection,
                             enum kind kind, u64 at_ns)
{
    struct record head = {.key = *key, .at_ns = at_ns, .kind = kind, .flags = connection->flags};
    /* Read in the order of the fields, which the order of the writes in `transfer` relies on. */
    const volatile struct progress *progress = &connection->progress;
    head.connection.opened_ns = progress->opened_ns;
    head.connection.received = progress->received;
    head.connection.sent = progress->sent;
    head.connection.skipped_received = progress->skipped_received;
    head.connection.skipped_sent = progress->skipped_sent;
    return head;
}

/* Opens a connection, and sends the process's folder, tags, cgroup and command line with it, because a short-lived
 * process has left /proc before the record is read. */
INLINE struct connection *open_with(struct process *process, const struct connection_key *key, u64 flags)
{
    {
        struct connection fresh;
        __builtin_memset(&fresh, 0, sizeof(fresh));
        fresh.opened_ns = boot_ns();
        fresh.flags = flags;
        map_update(&connections, key, &fresh, 0);
    }
    struct connection *connection = map_lookup(&connections, key);
    if (!connection) {
        count_untracked();
        return 0;
    }
    process->connected = 1;
    send_folder();
    send_tags();
    send_cgroup();
    struct record head = head_of(key, connection, OPENED, process->started_ns);
    struct task_struct *task = current_task();
    struct mm_struct *memory = KERNEL_FIELD(task, mm);
    u64 start = KERNEL_FIELD(memory, arg_start);
    if (!send_piece(&head, start, KERNEL_FIELD(memory, arg_end) - start, COMMAND_SIZE))
        send_head(&head);
    return connection;
}

/* Opens a connection for a probe that sees the plaintext of TLS. */
INLINE struct connection *open_connection(struct process *process, const struct connection_key *key)
{
    return open_with(process, key, 0);
}

/* Returns how many of the bytes to hand on. It is separate from `transfer` to leave the verifier fewer paths. */
SEPARATE int wanted_part(u64 image, u64 handle, u64 pid_and_direction, u64 from, u64 size)
{
    struct connection_key key = {.image = image, .handle = handle, .pid = (u32)pid_and_direction};
    enum kind direction = pid_and_direction >> 32;
    struct connection *connection = map_lookup(&connections, &key);
    if (!connection)
        return size;
    if (direction == SENT)
        end_fold_round();
    u64 offset = offset_of(connection, direction);
    u64 until = follow_turn(connection, direction, offset, from, size);
    /* With no address, the bytes came from a file: they cannot be read, and no head is among them. */
    if (until && !from)
        return 0;
    if (!until || offset + size <= until)
        return size;
    return until > offset ? until - offset : 0;
}

/* The size of a transfer's first piece, chosen so that the rest divides into whole pieces. */
INLINE u64 first_part(u64 size)
{
    return (size - 1) % PIECE + 1;
}

/* Sends the piece that starts `done` bytes into a transfer. It is separate so that it is verified only once. */
SEPARATE int send_whole_piece(u64 image, u64 handle, u64 pid_and_direction, u64 from, u64 done)
{
    struct connection_key key = {.image = image, .handle = handle, .pid = (u32)pid_and_direction};
    struct connection *connection = map_lookup(&connections, &key);
    if (!connection)
        return 0;
    struct record head = head_of(&key, connection, pid_and_direction >> 32, boot_ns());
    if (head.kind == SENT)
        head.connection.sent += done;
    else
        head.connection.received += done;
    return send_piece(&head, from + done, PIECE, PIECE);
}

/* Sends all but the first part. The loop has one path that goes on: the verifier of 5.10 walks each one. */
SEPARATE int send_whole_pieces(u64 image, u64 handle, u64 pid_and_direction, u64 from, u64 size)
{
    for (u64 done = first_part(size), pieces = 0; done < size && pieces < MOST_PIECES; pieces++, done += PIECE)
        if (!send_whole_piece(image, handle, pid_and_direction, from, done))
            break;
    return 0;
}

INLINE void transfer(const struct connection_key *key, struct connection *connection, enum kind direction,
                     u64 from, u64 size, u64 at_ns)
{
    u64 pid_and_direction = key->pid | (u64)direction << 32;
    u64 wanted = (u32)wanted_part(key->image, key->handle, pid_and_direction, from, size);
    struct record head = head_of(key, connection, direction, at_ns);
    if (wanted && send_payload(&head, from, first_part(wanted)) && wanted > PIECE)
        send_whole_pieces(key->image, key->handle, pid_and_direction, from, wanted);
    /* The offsets move only now, so that a thread in the other direction never reports bytes that are still on
     * their way. The skipped count moves first, so that such a thread never takes skipped bytes for lost. */
    volatile struct progress *progress = &connection->progress;
    if (direction == SENT) {
        progress->skipped_sent += size - wanted;
        progress->sent += size;
    } else {
        progress->skipped_received += size - wanted;
        progress->received += size;
    }
}

INLINE void close_connection(const struct connection_key *key)
{
    struct connection *connection = map_lookup(&connections, key);
    if (!connection)
        return;
    struct record head = head_of(key, connection, CLOSED, boot_ns());
    send_head(&head);
    map_delete(&connections, key);
}
