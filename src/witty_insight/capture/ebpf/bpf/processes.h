/* Follows the processes in the scope from fork to exit. */
#pragma once
#include "folder.h"
#include "unprobed.h"

/* Agents put a long preamble before a command. */
#define ARGUMENTS_SIZE (16 * KB)

/* The loader closes what the image left open: kernel 5.10 cannot walk a map from here. */
INLINE void end_image(struct process *process)
{
    if (!process->connected)
        return;
    struct record head = {.key = {.image = process->image, .pid = process->pid}, .at_ns = boot_ns(), .kind = GONE};
    send_head(&head);
}

INLINE void leave_scope(struct process *process, enum kind kind, u32 status)
{
    u32 tgid = current_pid_tgid() >> 32, pid = process->pid;
    struct record head = {
        .key = {.image = process->started_ns, .handle = status, .pid = pid},
        .at_ns = boot_ns(),
        .kind = kind,
    };
    /* As in wait4, these include the children that it has waited for. */
    struct task_struct *task = current_task();
    struct signal_struct *totals = KERNEL_FIELD(task, signal);
    u64 own_pages = KERNEL_FIELD(totals, maxrss), childrens_pages = KERNEL_FIELD(totals, cmaxrss);
    head.connection.sent = own_pages > childrens_pages ? own_pages : childrens_pages;
    head.connection.received = KERNEL_FIELD(task, se.sum_exec_runtime) + KERNEL_FIELD(totals, sum_sched_runtime) +
                               KERNEL_FIELD(totals, cutime) + KERNEL_FIELD(totals, cstime);
    send_head(&head);
    map_delete(&named, &pid);
    map_delete(&scope, &tgid);
}

/* A command line may hold the value of a secret variable, which only the variable's name gives away. */
SEPARATE int send_environment(void)
{
    struct task_struct *task = current_task();
    struct mm_struct *memory = KERNEL_FIELD(task, mm);
    u64 start = KERNEL_FIELD(memory, env_start), size = KERNEL_FIELD(memory, env_end) - start;
    struct record head = {.kind = ENVIRONMENT};
    if (!current_process())
        return 0;
    if (size > 16 * KB)
        return send_piece(&head, start, size, PIECE);
    return size > 4 * KB ? send_piece(&head, start, size, 16 * KB) : send_piece(&head, start, size, 4 * KB);
}

SEPARATE int send_command(void)
{
    struct process *process = current_process();
    if (!process)
        return 0;
    struct task_struct *task = current_task();
    struct mm_struct *memory = KERNEL_FIELD(task, mm);
    u64 start = KERNEL_FIELD(memory, arg_start), size = KERNEL_FIELD(memory, arg_end) - start;
    struct record head = {.key = {.image = process->started_ns, .pid = process->pid}, .at_ns = boot_ns(), .kind = STARTED};
    if (ring_query(&ring, RING_UNREAD) <= EFFECT_ROOM && send_environment()) {
        send_folder();
        if (size > KB ? send_piece(&head, start, size, ARGUMENTS_SIZE) : send_piece(&head, start, size, KB))
            return 0;
    }
    count_lost_effect();
    return 0;
}

SEC("tp_btf/sched_process_fork")
int on_fork(u64 *arguments)
{
    struct task_struct *child = (void *)arguments[1];
    if (child->pid != child->tgid)
        return 0;
    struct process *parent = current_in_scope();
    if (!parent)
        return 0;
    u32 pid = enrol(child, parent->level, parent->by_cgroup, 0);
    u32 tgid = child->tgid;
    struct process *enrolled = map_lookup(&scope, &tgid);
    if (enrolled && awaits_probes(parent))
        enrolled->asked_ns = parent->asked_ns;
    struct record head = {
        .key = {.image = child->start_boottime, .handle = parent->pid, .pid = pid},
        .connection = {.opened_ns = parent->started_ns},
        .kind = FORKED,
    };
    send_head(&head);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(u64 *arguments)
{
    int is_in_scope = check_scope(1);
    struct process *process = current_process();
    struct state *shared = shared_state();
    if (!process || !shared)
        return 0;
    struct task_struct *task = current_task();
    end_image(process);
    /* A setuid program is not its user's to record. */
    if (!is_in_scope || !is_allowed(task, shared)) {
        leave_scope(process, LEFT, 0);
        return 0;
    }
    enrol(task, process->level, process->by_cgroup, 0);
    if (shared->keeps_effects)
        send_command();
    struct mm_struct *memory = KERNEL_FIELD(task, mm);
    return announce_file((u64)KERNEL_FIELD(memory, exe_file));
}

SEC("tp_btf/sched_process_exit")
int on_exit(u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    struct state *shared = shared_state();
    if (!shared || task->signal->live.counter)
        return 0;
    struct process *process = current_process();
    if (process) {
        end_image(process);
        leave_scope(process, EXITED, task->signal->group_exit_code ?: task->exit_code);
        return 0;
    }
    /* A named process may end before it was ever seen, and its number may then be a stranger's. */
    int level = shared->admits ? loaders_level(shared->pid_namespace) : -1;
    if (level >= 0) {
        u32 pid = pid_of(task, level);
        map_delete(&named, &pid);
    }
    return 0;
}
