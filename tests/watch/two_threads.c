/* Forks children that sleep until stdin ends. Then, in one child after another, two threads write at one moment. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHILDREN 100

static atomic_int arrived;

static void *write_with_the_other(void *unused)
{
    for (arrived++; arrived < 2;)
        ;
    write(STDOUT_FILENO, ".", 1);
    return unused;
}

static void *wait_and_write(void *signals)
{
    int number;
    sigwait(signals, &number);
    return write_with_the_other(NULL);
}

int main(void)
{
    sigset_t first, second;
    sigemptyset(&first), sigaddset(&first, SIGUSR1), sigprocmask(SIG_BLOCK, &first, NULL);
    sigemptyset(&second), sigaddset(&second, SIGUSR2), sigprocmask(SIG_BLOCK, &second, NULL);
    pid_t children[CHILDREN];
    for (int at = 0; at < CHILDREN; at++)
        if (!(children[at] = fork())) {
            pthread_t other;
            pthread_create(&other, NULL, wait_and_write, &second);
            wait_and_write(&first);
            return pthread_join(other, NULL);
        }
    dprintf(STDOUT_FILENO, "started\n");
    getchar();
    for (int at = 0; at < CHILDREN; at++) {
        kill(children[at], SIGUSR1), kill(children[at], SIGUSR2);
        waitpid(children[at], NULL, 0);
    }
}
