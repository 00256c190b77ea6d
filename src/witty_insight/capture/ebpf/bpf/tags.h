/* Sends WITTY_INSIGHT_TAGS. It is looked for here, so that without effects nothing else of an environment is read. */
#pragma once
#include "scope.h"
#include "output.h"
#include "text.h"

#define TAGS_SIZE (4 * KB)
#define SEARCHED_STRETCHES 32 /* About 128 KB. */

SEPARATE int send_tags(void)
{
    struct process *process = current_process();
    if (!process)
        return 0;
    struct task_struct *task = current_task();
    struct mm_struct *memory = KERNEL_FIELD(task, mm);
    u64 from = KERNEL_FIELD(memory, env_start), end = KERNEL_FIELD(memory, env_end);
    for (int stretch = 0; stretch < SEARCHED_STRETCHES && from < end; stretch++) {
        int at = FIND(from, end - from, "GHT_TAGS");
        u64 name = from + at - (sizeof("WITTY_INSI") - 1);
        /* Each variable follows a NUL, the first one that of the last argument. */
        if (at >= 0 && first_word(name - 1, 8) == WORD("\0WITTY_I") && first_word(name + 11, 8) == WORD("HT_TAGS=")) {
            struct record head = {.key = {.image = process->image, .pid = process->pid}, .kind = TAGS};
            return send_piece(&head, name, (u32)find(name, end - name, 0, 0xFF), TAGS_SIZE);
        }
        from += at < 0 ? SEARCHED_BLOCKS * (BLOCK - 8) : at + 1;
    }
    return 0;
}
