#include "engine/sched/route.h"

#include <limits.h>

#define WINDOWS_PER_INTERVAL 32 /* between the checkpoints of a long prompt, each of which copies the windows */
#define WINDOWLESS_INTERVAL 4096

bool route_allows(const struct model *model, enum prefill prefill, struct error *err)
{
    const struct model_info *info = model_info(model);

    return prefill != PREFILL_YOCO || !info->no_replay ||
           error_set(err, ERR_INVALID, "prefill: a %s model cannot use yoco, since %s; use exact", info->architecture,
                     info->no_replay);
}

void route_init(struct route *route, const struct model *model, enum prefill prefill, int first_draw, int end)
{
    int window = model_info(model)->window;

    *route = (struct route){
        .end = end,
        .first_draw = first_draw,
        .floor = prefill == PREFILL_YOCO ? model_floor(model, first_draw) : 0,
        .full = prefill == PREFILL_FULL,
        .tail = model_tail(model),
        .interval = window ? WINDOWS_PER_INTERVAL * MAX(window, 16) : WINDOWLESS_INTERVAL,
    };
    if (route->floor && first_draw == end) /* the replay serves only logits */
        route->first_draw = route->end = route->floor;
}

int route_limit(const struct route *route)
{
    return route->floor ? route->floor : route->first_draw;
}

int route_latest_aim(const struct route *route)
{
    return route->floor ? INT_MAX : route->first_draw;
}

int route_landing(const struct route *route, int position)
{
    if (route->full)
        return 0;
    for (const struct mark *mark = route->marks; mark < route->marks + route->n_marks; mark++)
        if (mark->lands && mark->n > position)
            return mark->n;
    return route_limit(route);
}

/* YOCO leaves only the layers up to the boundary exact. */
int route_aim(const struct route *route, int n)
{
    if (n == route->start)
        return route->start_aim;
    int landing = route->floor ? INT_MAX : MAX(route->start_aim, route_landing(route, n - 1));
    return CLAMP(landing, n, n + route->tail);
}

void route_mark(struct route *route, int n, int position)
{
    int i = route->n_marks;

    if (n <= position || n >= route_limit(route) || i == ROUTE_MAX_MARKS)
        return;
    for (int k = 0; k < i; k++)
        if (route->marks[k].n == n)
            return;
    const struct mark mark = { n, !route->floor && n >= route_aim(route, position) };
    for (; i > 0 && route->marks[i - 1].n > n; i--)
        route->marks[i] = route->marks[i - 1];
    route->marks[i] = mark;
    route->n_marks++;
}

int route_mark_near(struct route *route, int n, int position)
{
    int after = MAX(n - ROUTE_MIN_GAIN, position);

    if (n - route->start < ROUTE_MIN_GAIN)
        return 0;
    for (const struct mark *mark = route->marks; mark < route->marks + route->n_marks; mark++)
        if (mark->n > after && mark->n <= n)
            return mark->n;
    route_mark(route, n, position);
    return n > position && route_next_checkpoint(route, n - 1) == n ? n : 0;
}

int route_next_checkpoint(const struct route *route, int position)
{
    int next = MIN(ROUND_UP(position + 1, route->interval), route_limit(route));

    for (const struct mark *mark = route->marks; mark < route->marks + route->n_marks; mark++)
        if (mark->n > position)
            next = MIN(next, mark->n);
    return next > position ? next : INT_MAX;
}
