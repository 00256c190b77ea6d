/* Which processes are recorded: those that the loader names, and whatever descends from them. */
#pragma once
#include "output.h"

#define WATCHED 0
#define DEEPEST_NAMESPACE 32
#define INITIAL_PID_NAMESPACE 0xEFFFFFFC

MAP(scope, MAP_HASH, 32768, u32, struct process);
/* Running processes, by their pid in the loader's namespace. Each joins the scope when it is next seen. */
MAP(named, MAP_HASH, 32768, u32, u32);

/* By id, each cgroup that is WATCHED, and the place of each that lies on the way to one. */
MAP(cgroups, MAP_HASH, 16384, u64, u32);

SEPARATE int announce_newcomer(void);

INLINE struct upid *number_of(struct task_struct *task, u32 level)
{
    struct pid *pid = KERNEL_FIELD(task, thread_pid);
    return (void *)&pid->numbers + level * KERNEL_SIZEOF(struct upid);
}

/* How deep the loader's pid namespace lies, or -1 if the current process cannot be seen from there. */
SEPARATE int loaders_level(u64 namespace)
{
    if (namespace == INITIAL_PID_NAMESPACE)
        return 0;
    struct task_struct *task = current_task();
    struct pid *pid = KERNEL_FIELD(task, thread_pid);
    u32 depth = KERNEL_FIELD(pid, level);
    for (u32 level = 1; level <= depth && level <= DEEPEST_NAMESPACE; level++) {
        struct upid *number = number_of(task, level);
        struct pid_namespace *there = KERNEL_FIELD(number, ns);
        if (KERNEL_FIELD(there, ns.inum) == namespace)
            return level;
    }
    return -1;
}

SEPARATE int is_in_cgroups(void)
{
    u64 id = current_cgroup_id();
    u32 *place = map_lookup(&cgroups, &id);
    return place && *place == WATCHED;
}

INLINE u32 pid_of(struct task_struct *task, u32 level)
{
    struct upid *number = number_of(KERNEL_FIELD(task, group_leader), level);
    return KERNEL_FIELD(number, nr);
}

INLINE int is_allowed(struct task_struct *task, const struct state *shared)
{
    struct cred *cred = KERNEL_FIELD(task, cred);
    return !shared->only_user ||
           (KERNEL_FIELD(cred, uid.val) == shared->only_user && KERNEL_FIELD(cred, euid.val) == shared->only_user);
}

/* Adds a process to the scope, and returns its pid in the loader's namespace. */
INLINE u32 enrol(struct task_struct *task, u32 level, u32 by_cgroup, u64 how)
{
    u32 tgid = KERNEL_FIELD(task, tgid);
    struct task_struct *leader = KERNEL_FIELD(task, group_leader);
    struct process process = {
        .image = boot_ns(),
        .started_ns = KERNEL_FIELD(leader, start_boottime),
        .pid = pid_of(task, level),
        .level = level,
        .by_cgroup = by_cgroup,
    };
    int error = map_update(&scope, &tgid, &process, how);
    if (error && error != ALREADY_THERE)
        count_untracked();
    return process.pid;
}

/* Takes the current process in if the loader asked for it, and returns whether it did. */
SEPARATE int admit(u64 at_exec)
{
    struct state *shared = shared_state();
    if (!shared)
        return 0;
    int level = loaders_level(shared->pid_namespace);
    if (level < 0)
        return 0;
    struct task_struct *task = current_task();
    u32 pid = level ? pid_of(task, level) : current_pid_tgid() >> 32, by_cgroup = 0;
    if (at_exec && pid == shared->awaited_pid)
        shared->awaited_pid = 0; /* The number may later be a stranger's. */
    else if (shared->admits != EVERYONE && !map_lookup(&named, &pid)) {
        if (!is_in_cgroups())
            return 0;
        by_cgroup = 1;
    }
    if (!KERNEL_FIELD(task, mm) || !is_allowed(task, shared))
        return 0;
    enrol(task, level, by_cgroup, IF_ABSENT);
    if (by_cgroup && !at_exec)
        announce_newcomer();
    return 1;
}

/* For code that runs only once `current_in_scope` has agreed. */
INLINE struct process *current_process(void)
{
    u32 tgid = current_pid_tgid() >> 32;
    return map_lookup(&scope, &tgid);
}

/* Returns 1 if the current process is in the scope. It is separate to keep its callers' paths and stack small. */
SEPARATE int check_scope(u64 at_exec)
{
    struct process *process = current_process();
    if (process && !process->by_cgroup)
        return 1;
    struct state *shared = shared_state();
    if (!shared)
        return 0;
    if (process)
        return is_in_cgroups();
    return (shared->admits || (at_exec && shared->awaited_pid)) && admit(at_exec);
}

/* Every probe asks this first, before it touches a process's memory. */
INLINE struct process *current_in_scope(void)
{
    return check_scope(0) ? current_process() : 0;
}
