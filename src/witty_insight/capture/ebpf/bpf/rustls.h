/* rustls, seen where aws-lc seals and opens its records.
 *
 * aws-lc knows keys, not connections. But rustls makes a connection's two keys one after the other in one
 * thread, the opening key first. So an opening key starts a connection, and a sealing key joins that of the
 * key before it. In TLS 1.3, a key made in answer to a Finished or KeyUpdate message stays in its connection.
 */
#pragma once
#include "connections.h"
#include "registers.h"
#include "scope.h"

enum { TLS_ALERT = 21, TLS_HANDSHAKE = 22, TLS_DATA = 23 };
enum { TLS_FINISHED = 20, TLS_KEY_UPDATE = 24 };
/* The sizes of what each version authenticates beside a record. */
enum { TLS13_HEADER = 5, TLS12_HEADER = 13 };
#define TLS_LONGEST_RECORD (16 * KB + 256)

struct record_key {
    u64 handle_if_opening;
    u64 handle_if_sealing;
    u64 carries; /* The handle, once application data has passed. */
};

struct key_maker {
    u64 last_handle;
    u64 keys_owed; /* To the connection of `last_handle`. */
};

/* The arguments of `seal` and `open` from the seventh on. */
struct aead_input {
    u64 data;
    u64 size;
    u64 header;
    u64 header_size;
};

/* The same for `seal_scatter`. */
struct scatter_input {
    u64 nonce_size;
    u64 data;
    u64 size;
    u64 more;
    u64 more_size;
    u64 header;
    u64 header_size;
};

INLINE long read_later_arguments(void *to, u32 size, u64 *registers)
{
    u64 *words = to;
#if ARGUMENTS_IN_REGISTERS == 8
    *words++ = registers[6];
    *words++ = registers[7];
    size -= 16;
#endif
    return read_user(words, size, (void *)STACK(registers) + POPPED_BY_RETURN);
}

#define READ_LATER_ARGUMENTS(to, registers) read_later_arguments(to, sizeof(*(to)), registers)

struct opening {
    u64 context;
    u64 plaintext;
    u64 size_at;
    u64 type;
};

/* LRU, because no probe sees a key or a thread end. Both are keyed within an image. */
MAP(record_keys, MAP_LRU_HASH, 32768, struct connection_key, struct record_key);
MAP(key_makers, MAP_LRU_HASH, 4096, struct connection_key, struct key_maker);
MAP(openings, MAP_LRU_HASH, 4096, u64, struct opening);

SEC("uprobe/site")
int rustls_new_key(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct connection_key context = key_of(process, ARG1(registers));
    struct record_key *freed = map_lookup(&record_keys, &context);
    if (freed && freed->carries) {
        struct connection_key ended = key_of(process, freed->carries);
        close_connection(&ended);
    }
    struct connection_key thread = key_of(process, current_pid_tgid());
    struct key_maker *before = map_lookup(&key_makers, &thread);
    /* A made-up handle, as a key's address may be reused while its partner lives. It is below any kernel address. */
    struct key_maker maker = {.last_handle = (boot_ns() << 16 | (thread.handle & 0xffff)) << 2 >> 2};
    if (before && before->keys_owed)
        maker = (struct key_maker){before->last_handle, before->keys_owed - 1};
    struct record_key key = {maker.last_handle, before ? before->last_handle : maker.last_handle};
    if (map_update(&record_keys, &context, &key, 0) || map_update(&key_makers, &thread, &maker, 0))
        count_untracked();
    return 0;
}

/* The type that a record's header gives, TLS13_HEADER if that is inside the record, and 0 for any other use of
 * the cipher, whose data is none of our business. */
INLINE u64 outer_type(u64 header_at, u64 header_size)
{
    unsigned char header[3];
    int is_tls13 = header_size == TLS13_HEADER;
    if (!is_tls13 && header_size != TLS12_HEADER)
        return 0;
    if (read_user(header, sizeof(header), (void *)header_at + (is_tls13 ? 0 : 8)))
        return 0;
    if (header[0] < TLS_ALERT || header[0] > TLS_DATA || header[1] != 3 || header[2] != 3)
        return 0;
    return is_tls13 ? TLS13_HEADER : header[0];
}

/* A TLS 1.3 record ends with its type and any number of zeros. Gives the size before them times 256, plus the
 * type. It is global so that the verifier checks the loop once, and not what follows once for each round. */
SEPARATE int tls13_size_and_type(u64 data, u64 size)
{
    for (int round = 0; round < TLS_LONGEST_RECORD / 8 && size > 8; round++) {
        u64 word;
        if (read_user(&word, sizeof(word), (void *)data + size - 8) || word)
            break;
        size -= 8;
    }
    for (int round = 0; round < 8 && size; round++) {
        unsigned char type;
        if (read_user(&type, 1, (void *)data + --size))
            break;
        if (type)
            return size << 8 | type;
    }
    return 0;
}

INLINE void owe_key(struct process *process, u64 handle)
{
    struct connection_key thread = key_of(process, current_pid_tgid());
    struct key_maker *before = map_lookup(&key_makers, &thread);
    struct key_maker maker = {handle, 1 + (before && before->last_handle == handle ? before->keys_owed : 0)};
    map_update(&key_makers, &thread, &maker, 0);
}

INLINE void take_record(struct process *process, u64 context, enum kind direction, u64 type, u64 data, u64 size)
{
    int is_tls13 = type == TLS13_HEADER;
    if (is_tls13) {
        u32 both = tls13_size_and_type(data, size);
        size = both >> 8;
        type = both & 0xff;
    }
    struct connection_key key = key_of(process, context);
    struct record_key *record_key = map_lookup(&record_keys, &key);
    if (!record_key) {
        /* A key from before the probes has no known partner, so its direction is a connection of its own. */
        struct record_key alone = {context, context};
        map_update(&record_keys, &key, &alone, 0);
        if (!(record_key = map_lookup(&record_keys, &key)))
            return;
    }
    key.handle = direction == SENT ? record_key->handle_if_sealing : record_key->handle_if_opening;
    unsigned char message = 0;
    if (is_tls13 && type == TLS_HANDSHAKE && !read_user(&message, 1, (void *)data) &&
        (message == TLS_KEY_UPDATE || (message == TLS_FINISHED && direction == RECEIVED))) {
        record_key->carries = 0;
        owe_key(process, key.handle);
    }
    if (type == TLS_ALERT && direction == RECEIVED)
        close_connection(&key);
    if (type != TLS_DATA || !size)
        return;
    struct connection *connection = map_lookup(&connections, &key);
    /* What is sealed after the peer has closed starts no new connection. */
    if (!connection && !record_key->carries)
        connection = open_connection(process, &key);
    record_key->carries = key.handle;
    if (connection)
        transfer(&key, connection, direction, data, size, boot_ns());
}

/* Copies on entry, because the record is encrypted in place. */
SEC("uprobe/site")
int rustls_seal(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct aead_input input;
    u64 type = READ_LATER_ARGUMENTS(&input, registers) ? 0 : outer_type(input.header, input.header_size);
    if (type)
        take_record(process, ARG1(registers), SENT, type, input.data, input.size);
    return 0;
}

SEC("uprobe/site")
int rustls_seal_scatter(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    struct scatter_input input;
    u64 type = READ_LATER_ARGUMENTS(&input, registers) ? 0 : outer_type(input.header, input.header_size);
    if (type && input.more_size) /* No rustls so far seals a record in two parts. */
        count_untracked();
    else if (type)
        take_record(process, ARG1(registers), SENT, type, input.data, input.size);
    return 0;
}

SEC("uprobe/site")
int rustls_enter_open(u64 *registers)
{
    if (!current_in_scope())
        return 0;
    struct aead_input input;
    u64 type = READ_LATER_ARGUMENTS(&input, registers) ? 0 : outer_type(input.header, input.header_size);
    struct opening opening = {ARG1(registers), ARG2(registers), ARG3(registers), type};
    u64 thread = current_pid_tgid();
    if (map_update(&openings, &thread, &opening, 0))
        count_untracked();
    return 0;
}

SEC("uretprobe/site")
int rustls_leave_open(u64 *registers)
{
    struct process *process = current_in_scope();
    if (!process)
        return 0;
    u64 thread = current_pid_tgid(), size;
    struct opening *opening = map_lookup(&openings, &thread);
    if (!opening || !opening->type || (int)RESULT(registers) != 1)
        return 0;
    if (read_user(&size, sizeof(size), (void *)opening->size_at))
        count_untracked();
    else
        take_record(process, opening->context, RECEIVED, opening->type, opening->plaintext, size);
    return 0;
}
