#include "client/dsctl/screen.h"

#include <signal.h>
#include <unistd.h>

#include "client/dsctl/interrupt.h"
#include "client/dsctl/term.h"
#include "client/dsctl/userfile.h"

#define ENTER "\033[?1049h\033[?25l" /* the alternate screen, without a cursor */
#define LEAVE "\033[?25h\033[?1049l"

/* SIGWINCH is ignored by default. With a handler, however idle, it ends a wait. */
static void on_resize(int number)
{
    (void)number;
}

static void emit(const char *text)
{
    fputs(text, stdout);
    fflush(stdout);
}

void screen_open(struct screen *screen)
{
    sigaction(SIGWINCH, &(struct sigaction){ .sa_handler = on_resize, .sa_flags = SA_RESTART }, NULL);
    screen->has_keys = tcgetattr(STDIN_FILENO, &screen->usual) == 0;
    if (screen->has_keys) {
        struct termios keys = screen->usual;

        keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        keys.c_cc[VMIN] = 1;
        keys.c_cc[VSUSP] = keys.c_cc[VQUIT] = _POSIX_VDISABLE; /* their signals would leave the terminal like this */
        tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    }
    emit(ENTER);
}

void screen_close(struct screen *screen)
{
    emit(LEAVE);
    if (screen->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->usual);
}

void screen_draw(struct str lines)
{
    struct term_size size = term_size(stdout);
    struct buf frame = { 0 };

    for (int row = 1; row <= size.rows; row++) {
        struct str line = STR("");
        bool bold = userfile_line(&lines, &line) && line.len && line.data[0] == SCREEN_BOLD[0];

        buf_printf(&frame, "\033[%dH%s", row, bold ? TERM_BOLD : "");
        int used = term_fit(&frame, (struct str){ line.data + bold, line.len - bold }, size.columns);
        buf_printf(&frame, "%s%s", bold ? TERM_PLAIN : "", used < size.columns ? TERM_ERASE_RIGHT : "");
    }
    emit(buf_str(&frame).data);
    buf_free(&frame);
}

bool screen_wait(struct screen *screen, int timeout_ms, char *key, struct error *err)
{
    struct pollfd keys = { .fd = screen->has_keys ? STDIN_FILENO : -1, .events = POLLIN };

    *key = 0;
    if (!interrupt_wait(&keys, timeout_ms, err))
        return false;
    if (keys.revents && read(STDIN_FILENO, key, 1) != 1)
        return error_set(err, ERR_INTERNAL, "the terminal has closed");
    if (*key && (cc_t)*key == screen->usual.c_cc[VSUSP]) {
        screen_close(screen);
        kill(0, SIGTSTP);
        screen_open(screen);
    }
    return true;
}
