/* The system calls that change a file, read a credential or open a connection, seen as they return.
 *
 * A file counts as modified when it is written to, not when it is opened. The change is put down to the process that
 * opened it, so a command's output is the agent's doing if the agent chose the file. */
#pragma once
#include "syscalls.h"

#define FOLD_NS 1000000000
#define NAME_KEY_SIZE 64
#define WORKING_FOLDER -100
#define REGULAR_FILE 0100000
#define TRUNCATING 01000
#define MAY_WRITE 0x2
#define SHARED 0x1
#define NO_REPLACE 0x1
#define EXCHANGE 0x2
#define NO_SUCH_FILE -2
#define FILE_EXISTS -17
enum { OPEN_TO_READ = 0x1, OPEN_TO_WRITE = 0x2, JUST_CREATED = 0x100000 };

struct opener {
    u64 inode; /* Tells the file from a later one at the same address. */
    u64 pid;
};

struct repeat_key {
    u64 dentry, image, kind;
};

struct repeat {
    u64 round, at_ns;
};

struct name_key {
    u32 bits;
    char text[NAME_KEY_SIZE];
};

/* By the address of the kernel's `struct file`, for the files that the scope has opened to write. */
MAP(openers, MAP_LRU_HASH, 16384, u64, struct opener);
MAP(repeats, MAP_LRU_HASH, 4096, struct repeat_key, struct repeat);

/* How the names of files that may hold credentials begin, and after a slash the names of such folders. */
struct {
    int (*type)[MAP_TRIE];
    int (*max_entries)[1024];
    int (*map_flags)[1]; /* A trie cannot be allocated in advance. */
    int (*key_size)[sizeof(struct name_key)];
    int (*value_size)[1];
} credential_names SEC(".maps");

INLINE void send_effect(enum kind kind, u64 path, u64 text, u64 detail)
{
    if (!send_path(kind, path, text, detail) && kind != WAS_ABSENT)
        count_lost_effect();
}

SEPARATE int send_file(u64 kind, u64 address, u64 opener)
{
    struct file *file = (void *)address;
    struct process *process = current_process();
    struct state *shared = shared_state();
    if (!process || !shared)
        return 0;
    struct repeat_key key = {(u64)KERNEL_FIELD(file, f_path.dentry), process->image, kind == WAS_READ};
    struct repeat now = {shared->fold_round, boot_ns()}, *last = map_lookup(&repeats, &key);
    if (kind != CREATED && last && last->round == now.round && now.at_ns - last->at_ns < FOLD_NS)
        return 0;
    map_update(&repeats, &key, &now, 0);
    send_effect(kind, (u64)&file->f_path, 0, opener);
    return 0;
}

SEPARATE int may_hold_credentials(u64 address)
{
    struct dentry *file = (void *)address, *folder = KERNEL_FIELD(file, d_parent);
    struct name_key key = {8 * NAME_KEY_SIZE};
    read_kernel_text(key.text, NAME_KEY_SIZE, KERNEL_FIELD(file, d_name.name));
    if (map_lookup(&credential_names, &key))
        return 1;
    key.text[0] = '/';
    read_kernel_text(key.text + 1, NAME_KEY_SIZE - 1, KERNEL_FIELD(folder, d_name.name));
    return map_lookup(&credential_names, &key) != 0;
}

SEPARATE int take_open(u64 fd, u64 flags)
{
    struct process *process = current_process();
    struct file *file = file_at(fd);
    struct inode *inode = KERNEL_FIELD(file, f_inode);
    if (!process || (KERNEL_FIELD(inode, i_mode) & FILE_KIND) != REGULAR_FILE)
        return 0;
    u32 mode = KERNEL_FIELD(file, f_mode);
    if (mode & OPEN_TO_WRITE) {
        struct opener opener = {KERNEL_FIELD(inode, i_ino), process->pid};
        if (map_update(&openers, &file, &opener, 0))
            count_lost_effect();
    }
    if (!KERNEL_FIELD(inode, i_nlink))
        return 0;
    if (mode & JUST_CREATED)
        return send_file(CREATED, (u64)file, 0);
    if (flags & TRUNCATING)
        return send_file(MODIFIED, (u64)file, 0);
    if ((mode & OPEN_TO_READ) && may_hold_credentials((u64)KERNEL_FIELD(file, f_path.dentry)))
        send_file(WAS_READ, (u64)file, 0);
    return 0;
}

SEPARATE int take_write(u64 fd)
{
    struct file *file = file_at(fd);
    struct opener *opener = map_lookup(&openers, &file);
    if (!opener)
        return 0;
    struct inode *inode = KERNEL_FIELD(file, f_inode);
    if (KERNEL_FIELD(inode, i_ino) == opener->inode && KERNEL_FIELD(inode, i_nlink) &&
        (KERNEL_FIELD(inode, i_mode) & FILE_KIND) == REGULAR_FILE)
        send_file(MODIFIED, (u64)file, opener->pid);
    return 0;
}

/* For a text that begins "/proc/self/fd/N/", returns N and, from bit 24 on, the length of that beginning. */
SEPARATE int named_descriptor(u64 text)
{
    u64 words[3] = {};
    read_user_text(words, sizeof(words), (void *)text);
    if (!STARTS(words[0], "/proc/se") || !STARTS(words[1], "lf/fd/"))
        return 0;
    u32 fd = 0;
    for (int at = 14; at < 21; at++) {
        u8 letter = ((u8 *)words)[at];
        if (letter == '/')
            return fd | (at + 1) << 24;
        fd = 10 * fd + (letter & 0xF);
    }
    return 0;
}

/* Takes a path as a system call names it: a text, and the folder from which that starts. */
SEPARATE int take_named(u64 kind, u64 folder, u64 text)
{
    struct fs_struct *fs = current_folders();
    u32 descriptor = named_descriptor(text);
    struct path *start = &fs->pwd;
    if (descriptor)
        folder = descriptor & 0xFFFFFF, text += descriptor >> 24;
    if (!descriptor && STARTS(first_word(text, 1), "/"))
        start = &fs->root;
    else if ((int)folder != WORKING_FOLDER)
        start = &file_at(folder)->f_path;
    if (kind == DELETED || kind == MOVED_FROM)
        end_fold_round();
    send_effect(kind, (u64)start, text, 0);
    return 0;
}

SEPARATE int take_rename(u64 from_folder, u64 from, u64 to_folder, u64 to, u64 flags)
{
    if (flags & EXCHANGE) {
        end_fold_round();
        take_named(MODIFIED, from_folder, from);
        return take_named(MODIFIED, to_folder, to);
    }
    take_named(MOVED_FROM, from_folder, from);
    return take_named(flags & NO_REPLACE ? MOVED_TO_NEW : MOVED_TO, to_folder, to);
}

/* Nothing shows whether a rename has replaced a file, but agents look for a file before they write it. Builds look
 * for far too many, so this is only for processes that have connected, and only while the ring is quiet. */
SEPARATE int take_absence(u64 folder, u64 text)
{
    struct process *process = current_process();
    if (process && process->connected && ring_query(&ring, RING_UNREAD) < WAKE_AT * 2)
        take_named(WAS_ABSENT, folder, text);
    return 0;
}

SEPARATE int take_dial(u64 fd)
{
    struct process *process = current_process();
    u64 handle, sock = tcp_socket_at(fd, &handle);
    if (!process || !sock)
        return 0;
    struct record head = {
        .key = {.image = process->started_ns, .handle = handle, .pid = process->pid},
        .at_ns = boot_ns(),
        .kind = DIALLED,
    };
    if (ring_query(&ring, RING_UNREAD) > EFFECT_ROOM || !send_peer(&head, sock))
        count_lost_effect();
    return 0;
}

#define IF_RECORDED(action)                     \
    if (IS_64_BIT(saved) && check_scope(0)) {   \
        u64 argument[] = CALL_ARGUMENTS(saved); \
        (void)argument, (void)(action);         \
    }                                           \
    return 0

SEC("tp_btf/sys_exit")
int on_effect(u64 *context)
{
    struct pt_regs *saved = (void *)context[0];
    long result = context[1];
    u64 number = CALL_NUMBER(saved), here = WORKING_FOLDER;
    if (result == NO_SUCH_FILE)
        switch (number) {
        case OPEN:
        case STAT:
        case LSTAT:
        case ACCESS: IF_RECORDED(take_absence(here, argument[0]));
        case OPENAT:
        case OPENAT2:
        case FSTATAT:
        case STATX:
        case FACCESSAT: IF_RECORDED(take_absence(argument[0], argument[1]));
        }
    /* mv first tries a rename that replaces nothing. */
    if (result == FILE_EXISTS && number == RENAMEAT2) {
        IF_RECORDED(take_named(WAS_PRESENT, argument[2], argument[3]));
    }
    if (result < 0 && (number != CONNECT || result != IN_PROGRESS))
        return 0;
    switch (number) {
    case OPEN: IF_RECORDED(take_open(result, argument[1]));
    case CREAT: IF_RECORDED(take_open(result, TRUNCATING));
    case OPENAT: IF_RECORDED(take_open(result, argument[2]));
    case OPENAT2: IF_RECORDED(take_open(result, first_word(argument[2], 8)));
    case WRITE:
    case WRITEV:
    case PWRITE:
    case PWRITEV:
    case PWRITEV2:
    case SENDFILE: IF_RECORDED(result && take_write(argument[0]));
    case SPLICE:
    case COPY_FILE_RANGE: IF_RECORDED(result && take_write(argument[2]));
    case FTRUNCATE:
    case FALLOCATE: IF_RECORDED(take_write(argument[0]));
    case MMAP:
        IF_RECORDED((argument[2] & MAY_WRITE) && (argument[3] & (SHARED | ANONYMOUS)) == SHARED &&
                    take_write(CALL_FIFTH(saved)));
    case TRUNCATE: IF_RECORDED(take_named(MODIFIED, here, argument[0]));
    case MKDIR:
    case MKNOD: IF_RECORDED(take_named(CREATED, here, argument[0]));
    case MKDIRAT:
    case MKNODAT: IF_RECORDED(take_named(CREATED, argument[0], argument[1]));
    case LINK:
    case SYMLINK: IF_RECORDED(take_named(CREATED, here, argument[1]));
    case LINKAT: IF_RECORDED(take_named(CREATED, argument[2], argument[3]));
    case SYMLINKAT: IF_RECORDED(take_named(CREATED, argument[1], argument[2]));
    case RMDIR:
    case UNLINK: IF_RECORDED(take_named(DELETED, here, argument[0]));
    case UNLINKAT: IF_RECORDED(take_named(DELETED, argument[0], argument[1]));
    case RENAME: IF_RECORDED(take_rename(here, argument[0], here, argument[1], 0));
    case RENAMEAT: IF_RECORDED(take_rename(argument[0], argument[1], argument[2], argument[3], 0));
    case RENAMEAT2:
        IF_RECORDED(take_rename(argument[0], argument[1], argument[2], argument[3], CALL_FIFTH(saved)));
    case CONNECT: IF_RECORDED(take_dial(argument[0]));
    }
    return 0;
}
