/* Tells the loader which processes have gained code from a file that it has not dealt with. */
#pragma once
#include "scope.h"

/* A ring of its own, so that no question waits behind the traffic for the recorder. */
struct {
    int (*type)[MAP_RINGBUF];
    int (*max_entries)[4 * KB * KB];
} questions SEC(".maps");

/* The loader adds each file that it has dealt with. */
MAP(known_files, MAP_LRU_HASH, 16384, struct file_key, u32);
/* By pid, the `asked_ns` that the loader last answered. If an entry is lost, the process asks again. */
MAP(answers, MAP_LRU_HASH, 16384, u32, u64);

INLINE int awaits_probes(const struct process *process)
{
    u32 pid = process->pid;
    u64 *answered_ns = map_lookup(&answers, &pid);
    return process->asked_ns > (answered_ns ? *answered_ns : 0);
}

/* Asks the loader to look at a process, and returns whether the ring had room for that. */
INLINE int ask(const struct process *process, enum kind kind, u64 fd, const struct file_key *file, u64 wake)
{
    struct record *record = ring_reserve(&questions, sizeof(*record) + sizeof(*file), 0);
    if (!record)
        return 0;
    *record = (struct record){
        .key = {.handle = fd, .pid = process->pid},
        .at_ns = process->asked_ns,
        .kind = kind,
        .size = sizeof(*file),
    };
    *(struct file_key *)(record + 1) = *file;
    ring_submit(record, wake);
    return 1;
}

INLINE void announce(struct process *process, const struct state *shared, const struct file_key *file)
{
    process->asked_ns = boot_ns();
    /* Most programs never connect. Where handshakes are delayed, one that does asks again in time. */
    if (shared->delays_handshakes)
        ask(process, MAPPED, 0, file, unhurried(OF_QUESTIONS));
    else if (!ask(process, MAPPED, 0, file, RING_FORCE_WAKEUP))
        count_untracked();
}

SEPARATE int announce_file(u64 file)
{
    struct process *process = current_process();
    struct state *shared = shared_state();
    if (!process || !shared || !file)
        return 0;
    struct inode *inode = KERNEL_FIELD((struct file *)file, f_inode);
    struct super_block *disk = KERNEL_FIELD(inode, i_sb);
    struct file_key key = {
        .inode = KERNEL_FIELD(inode, i_ino),
        .device = KERNEL_FIELD(disk, s_dev),
        .generation = KERNEL_FIELD(inode, i_generation),
        .size = KERNEL_FIELD(inode, i_size),
    };
    if (map_lookup(&known_files, &key))
        return 0;
    announce(process, shared, &key);
    return 0;
}

/* For a running process that has been moved into the scope, with whatever it had mapped before. */
SEPARATE int announce_newcomer(void)
{
    struct process *process = current_process();
    struct state *shared = shared_state();
    struct file_key none = {};
    if (process && shared)
        announce(process, shared, &none);
    return 0;
}
