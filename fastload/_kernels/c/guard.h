/* Reading mapped files without dying of SIGBUS when one shrinks.
 *
 * A handler is in place only while some thread reads a mapping. It unwinds a read that touched a
 * lost page, and hands any other SIGBUS back to whoever had it before. Having the system copy the
 * rows (process_vm_writev) needs no handler, but waits for memory at each one, and measured ten
 * times slower for small rows.
 */
#ifndef FL_GUARD_H
#define FL_GUARD_H

#include "cpu.h"

#ifdef _WIN32
/* Windows refuses to shrink a file that is mapped. */
#define fl_install_guard() 1
#define fl_remove_guard() ((void)0)
static inline int fl_guarded(void (*work)(void *), void *argument) {
    work(argument);
    return 1;
}
#else
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

/* The handlers that ours has displaced, newest last. There are several if the program has set one
 * while ours was in place: that one may pass a signal on to ours, which mustn't pass it back. */
enum { FL_MOST_DISPLACED = 8 };
static struct sigaction fl_displaced[FL_MOST_DISPLACED];
static volatile sig_atomic_t fl_displaced_count;
static pthread_key_t fl_jump_key; /* each thread's sigjmp_buf, while it has one */
static int fl_guards, fl_has_key;

static void fl_restore_handler(void) {
    int count = fl_displaced_count;
    if (count) {
        fl_displaced_count = count - 1;
        sigaction(SIGBUS, &fl_displaced[count - 1], NULL);
    } else {
        signal(SIGBUS, SIG_DFL);
    }
}

static void fl_on_bus_error(int number, siginfo_t *info, void *context) {
    sigjmp_buf *jump = (sigjmp_buf *)pthread_getspecific(fl_jump_key);
    int fault = info->si_code == BUS_ADRERR || info->si_code == BUS_OBJERR ||
                info->si_code == BUS_ADRALN;
    (void)context;
    if (jump && fault) siglongjmp(*jump, 1);
    fl_restore_handler();
    /* A fault happens again by itself. */
    if (!fault) raise(number);
}

/* Returns whether this thread can be guarded. It and fl_remove_guard need the GIL. */
static inline int fl_install_guard(void) {
    struct sigaction ours, theirs;
    sigset_t blocked;
    fl_has_key = fl_has_key || !pthread_key_create(&fl_jump_key, NULL);
    if (!fl_has_key || pthread_sigmask(SIG_BLOCK, NULL, &blocked) || sigismember(&blocked, SIGBUS))
        return 0;
    memset(&ours, 0, sizeof ours);
    ours.sa_sigaction = fl_on_bus_error;
    ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    /* Each time, since the program may have set a handler of its own meanwhile. */
    if (sigaction(SIGBUS, &ours, &theirs)) return 0;
    if (theirs.sa_sigaction != fl_on_bus_error) {
        int slot = fl_displaced_count;
        if (slot == FL_MOST_DISPLACED) slot--;
        fl_displaced[slot] = theirs;
        fl_displaced_count = slot + 1;
    }
    fl_guards++;
    return 1;
}

static inline void fl_remove_guard(void) {
    struct sigaction current;
    if (!--fl_guards && !sigaction(SIGBUS, NULL, &current) &&
        current.sa_sigaction == fl_on_bus_error)
        fl_restore_handler();
}

/* Calls `work`, which must hold nothing that needs releasing. Returns 0 if it had to be unwound. */
static int fl_guarded(void (*work)(void *), void *argument) {
    sigjmp_buf jump;
    volatile int whole = 0;
    if (!sigsetjmp(jump, 0) && !pthread_setspecific(fl_jump_key, &jump)) {
        work(argument);
        whole = 1;
    }
    pthread_setspecific(fl_jump_key, NULL);
    return whole;
}
#endif

#endif
