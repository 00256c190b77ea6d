/* What the program shares with user space. records.py has the same layouts. */
#pragma once
#include "kernel.h"

enum kind {
    OPENED, RECEIVED, SENT, CLOSED, GONE, FOLDER, FORKED, EXITED, PEER, LEFT, MAPPED, CONNECTING, OVERDUE,
    PROBED, /* Only the loader sends this. */
    STARTED, DIALLED, CREATED, MODIFIED, DELETED, WAS_READ, MOVED_FROM, MOVED_TO, MOVED_TO_NEW, WAS_ABSENT,
    TAGS, CGROUP, ENVIRONMENT, WAS_PRESENT
};

enum flag {
    PLAIN = 1,  /* The connection is a socket that speaks HTTP. */
    SEALED = 2, /* It is a TLS client's socket, of which only the first bytes sent are handed on. */
    EARLY = 4,  /* These bytes were received while a write, which they may answer, had yet to return. */
    STILL_OPEN = 8, /* This CLOSED only gives the offsets, and perhaps one of the signs below. */
    BY_CLIENT = 16, /* That side has begun to end the socket. */
    BY_SERVER = 32,
    BY_ALERT = 64,
};

/* A process in the scope. */
struct process {
    u64 image;      /* When it was forked or last called exec: its addresses mean nothing outside this. */
    u64 started_ns;
    u64 asked_ns;   /* When it last mapped a file that the loader had not dealt with, or 0. */
    u32 pid;        /* As the loader's pid namespace numbers it. */
    u32 level;      /* The depth of that namespace. */
    u32 connected;  /* Whether the image has had a connection. */
    u32 by_cgroup;  /* Whether it is in the scope only while it is in one of the cgroups. */
};

struct connection_key {
    u64 image;
    u64 handle; /* What the library knows the connection by: for OpenSSL, the SSL pointer. */
    u64 pid;
};

struct progress {
    u64 opened_ns; /* Tells apart the connections that had one handle. */
    u64 received;
    u64 sent;
    u64 skipped_received; /* How many of those bytes were left out on purpose. */
    u64 skipped_sent;
};

/* Where an HTTP/1 connection stands. A server's has the directions the other way round. */
struct turn {
    u64 request_until; /* The offsets from which bytes are skipped, or 0. */
    u64 answer_until;
    u8 asks;     /* The direction of requests, or 0 if this is not HTTP/1. */
    u8 answered; /* Whether bytes have come back since the last of a request. */
    u8 unwanted; /* Whether the next answer is to be skipped. */
};

struct connection {
    union {
        struct progress progress;
        struct {
            u64 opened_ns, received, sent, skipped_received, skipped_sent;
        };
    };
    struct turn turn;
    u64 flags;
};

/* The head of every record; `size` bytes follow it. It has the offsets of both directions, so that any later
 * record of a connection shows a loss.
 *
 * FORKED, EXITED and LEFT are about a process: `image` is its start. For FORKED, `handle` and `opened_ns` are its
 * parent's pid and start. For EXITED, `handle` is its wait status, `received` its CPU time and `sent` its peak
 * memory in pages.
 *
 * TAGS comes before OPENED, with the same key, and carries one variable of the environment. So does CGROUP,
 * with the names of the process's cgroup from the innermost to the root, each ended by a NUL.
 *
 * ENVIRONMENT comes before STARTED, and carries the variables that the program starts with.
 *
 * The kinds from STARTED to WAS_ABSENT, and WAS_PRESENT, are effects, and `image` is their process's start too.
 * STARTED carries the command line. DIALLED carries an address, and `handle` is the socket's. The others carry a path
 * as `send_path` says.
 *
 * MAPPED, CONNECTING and OVERDUE have their process's `asked_ns` as their time. For CONNECTING, `handle` is the descriptor. */
struct record {
    struct connection_key key;
    struct progress connection;
    u64 at_ns; /* For OPENED, when the process started. */
    u16 kind;
    u16 flags;
    u32 size;
};

/* The payload of a MAPPED record. */
struct file_key {
    u64 inode;
    u32 device;
    u32 generation;
    u64 size;
};

enum admits { NOBODY, SOME, EVERYONE };

struct state {
    u64 pid_namespace;
    u64 only_user;   /* No other user's process enters the scope, unless this is 0. */
    u64 awaited_pid; /* Joins the scope at its next exec. */
    u64 admits;      /* Which running processes join it. */
    u64 delays_handshakes;
    u64 keeps_effects;
    u64 fold_round;  /* Repeated effects are folded within one round. A request or a removal ends it. */
    u64 lost_effects;
    u64 untracked;   /* Events that found no room in a map or in the ring, and that no offset will show. */
};
