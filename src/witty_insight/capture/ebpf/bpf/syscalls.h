/* The system calls that connect a socket, move bytes over one or map code, seen as they return. */
#pragma once
#include "delay.h"
#include "hang_ups.h"
#include "processes.h"
#include "registers.h"
#include "sockets.h"

#define MOST_VECTORS 1024
#define MOST_MESSAGES 64
/* Out of band, a peek, or the error queue: none moves the stream. */
#define NOT_OF_THE_STREAM (0x1 | 0x2 | 0x2000)
#define FILE_KIND 0170000
#define SOCKET_FILE 0140000
#define STREAM 1
#define EXECUTABLE 0x4
#define ANONYMOUS 0x20

struct fdtable {
    struct file **fd;
} RELOCATED;

struct files_struct {
    struct fdtable *fdt;
} RELOCATED;

struct socket {
    short type;
    struct sock *sk;
} RELOCATED;

struct vector {
    u64 from, size;
};

/* The layout of `struct mmsghdr`, which begins with a `struct msghdr`. */
#define VECTORS_AT 16
#define LENGTH_AT 56
#define MESSAGE_SIZE 64

enum shape { BUFFER, VECTORS, MESSAGE, MESSAGES, UNSEEN };

/* Returns whether later bytes of this system call are of use. */
INLINE int take_bytes(u64 sock, u64 direction, u64 from, u64 size)
{
    struct socket_state *socket = map_lookup(&sockets, &sock);
    if (!socket || socket->stage == IGNORED)
        return 0;
    if (socket->stage != FOLLOWED)
        open_socket(sock, direction, from, size);
    int is_followed = socket_transfer(sock, direction, from, size);
    if (socket->is_sealed)
        take_alert(sock, direction, from, size);
    return is_followed;
}

/* Returns the bytes that it took, or -1 if the rest is of no use. */
SEPARATE int take_vector(u64 sock, u64 direction, u64 address, u64 left)
{
    struct vector vector;
    if (read_user(&vector, sizeof(vector), (void *)address))
        vector = (struct vector){0, left}; /* Counted as lost. */
    u64 size = vector.size < left ? vector.size : left;
    return !size || take_bytes(sock, direction, vector.from, size) ? size : -1;
}

SEPARATE int take_vectors(u64 sock, u64 direction, u64 vectors, u64 size)
{
    for (int at = 0; at < MOST_VECTORS && size; at++) {
        int taken = take_vector(sock, direction, vectors + at * sizeof(struct vector), size);
        if (taken < 0)
            break;
        size -= taken;
    }
    return 0;
}

INLINE struct file *file_at(u32 fd)
{
    struct task_struct *task = current_task();
    struct files_struct *files = KERNEL_FIELD(task, files);
    struct fdtable *table = KERNEL_FIELD(files, fdt);
    struct file *file;
    read_kernel(&file, sizeof(file), KERNEL_FIELD(table, fd) + fd);
    return file;
}

/* The TCP socket behind a descriptor, or 0. */
INLINE u64 tcp_socket_at(u32 fd, u64 *handle)
{
    struct file *file = file_at(fd);
    struct inode *inode = KERNEL_FIELD(file, f_inode);
    if ((KERNEL_FIELD(inode, i_mode) & FILE_KIND) != SOCKET_FILE)
        return 0;
    struct socket *socket = KERNEL_FIELD(file, private_data);
    u64 sock = (u64)KERNEL_FIELD(socket, sk);
    u16 family = KERNEL_FIELD((struct sock_common *)sock, skc_family);
    if (KERNEL_FIELD(socket, type) != STREAM || (family != INET && family != INET6))
        return 0;
    *handle = SOCKET_HANDLE | KERNEL_FIELD(inode, i_ino);
    return sock;
}

/* The same, with a state in `sockets`. */
INLINE u64 find_socket(u32 fd)
{
    u64 handle, sock = tcp_socket_at(fd, &handle);
    if (!sock)
        return 0;
    struct socket_state *known = map_lookup(&sockets, &sock);
    /* One that has outlived the program that opened it is sorted anew. */
    if (known && known->key.handle == handle &&
        (known->stage != FOLLOWED || map_lookup(&connections, &known->key)))
        return known->stage == IGNORED ? 0 : sock;
    begin_socket(sock, handle);
    return sock;
}

/* Sets EARLY while a write is under way: one thread can read an answer before the writer's call has returned. */
INLINE void mark_order(u64 sock, enum kind direction)
{
    struct socket_state *socket = map_lookup(&sockets, &sock);
    struct connection *connection = socket ? map_lookup(&connections, &socket->key) : 0;
    if (!connection || !(connection->flags & PLAIN))
        return;
    u32 taken = write_seq_of(sock);
    if (direction == SENT)
        socket->write_seq = taken;
    /* A FIN counts as one byte. */
    int writing = socket->write_seq ? taken - socket->write_seq > 1 : connection->turn.asks == SENT;
    connection->flags = writing ? PLAIN | EARLY : PLAIN;
}

INLINE void take_call(u32 fd, enum kind direction, enum shape shape, u64 from, u64 result)
{
    u64 sock = find_socket(fd);
    if (!sock)
        return;
    if (direction == RECEIVED)
        mark_order(sock, RECEIVED);
    if (shape == BUFFER || shape == UNSEEN)
        take_bytes(sock, direction, shape == BUFFER ? from : 0, result);
    else if (shape == VECTORS)
        take_vectors(sock, direction, from, result);
    else if (shape == MESSAGE)
        take_vectors(sock, direction, first_word(from + VECTORS_AT, 8), result);
    else
        for (int at = 0; at < MOST_MESSAGES && at < result; at++, from += MESSAGE_SIZE)
            take_vectors(sock, direction, first_word(from + VECTORS_AT, 8), first_word(from + LENGTH_AT, 4));
    if (direction == SENT)
        mark_order(sock, SENT);
}

SEPARATE int take_connect(u64 fd)
{
    struct state *shared = shared_state();
    u64 sock = shared && shared->delays_handshakes ? find_socket(fd) : 0;
    if (sock)
        note_client(sock, fd);
    return 0;
}

SEPARATE int take_end_of_file(u64 fd, u64 result)
{
    u64 handle, sock = tcp_socket_at(fd, &handle);
    if (sock)
        take_empty_read(sock, result);
    return 0;
}

SEC("tp_btf/sys_exit")
int on_system_call(u64 *context)
{
    struct pt_regs *saved = (void *)context[0];
    long result = context[1];
    u64 number = CALL_NUMBER(saved);
    if (result <= 0) {
        if (number == CONNECT && (!result || result == IN_PROGRESS) && check_scope(0)) {
            u64 arguments[] = CALL_ARGUMENTS(saved);
            take_connect(arguments[0]);
        }
        int reads = number == READ || number == READV || number == RECVFROM || number == RECVMSG;
        if (reads && (!result || result == TIMED_OUT || result == UNREACHABLE) && check_scope(0)) {
            u64 arguments[] = CALL_ARGUMENTS(saved);
            take_end_of_file(arguments[0], result);
        }
        return 0;
    }
    enum kind direction = RECEIVED;
    enum shape shape;
    int flags_at = 0;
    switch (number) {
    case WRITE:
    case SENDTO:
        direction = SENT;
    case READ:
        shape = BUFFER;
        break;
    case RECVFROM:
        shape = BUFFER, flags_at = 3;
        break;
    case WRITEV:
    case PWRITEV2:
        direction = SENT;
    case READV:
    case PREADV2:
        shape = VECTORS;
        break;
    case SENDMSG:
        direction = SENT;
    case RECVMSG:
        shape = MESSAGE, flags_at = 2;
        break;
    case SENDMMSG:
        direction = SENT;
    case RECVMMSG:
        shape = MESSAGES, flags_at = 3;
        break;
    case SENDFILE:
        direction = SENT, shape = UNSEEN;
        break;
    case MMAP: {
        u64 arguments[] = CALL_ARGUMENTS(saved);
        if ((arguments[2] & EXECUTABLE) && !(arguments[3] & ANONYMOUS) && check_scope(0))
            announce_file((u64)file_at(CALL_FIFTH(saved)));
        return 0;
    }
    default:
        return 0;
    }
    if (!check_scope(0))
        return 0;
    u64 arguments[] = CALL_ARGUMENTS(saved);
    u64 flags = flags_at == 3 ? arguments[3] : flags_at == 2 ? arguments[2] : 0;
    if (direction == SENT || !(flags & NOT_OF_THE_STREAM))
        take_call(arguments[0], direction, shape, arguments[1], result);
    return 0;
}
