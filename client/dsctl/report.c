#include "client/dsctl/report.h"

#include "client/dsctl/link.h"
#include "client/dsctl/term.h"

void report_print_json(json_object *report)
{
    struct buf line = { 0 };

    json_add_line(&line, report);
    term_write(stdout, buf_str(&line));
    buf_free(&line);
}

void report_print(json_object *report, const struct args *args, report_layout *lay_out)
{
    if (args_flag(args, "json"))
        report_print_json(report);
    else
        lay_out(report);
    json_object_put(report);
}

bool report_call(const char *method, json_object *params, const struct args *args, report_layout *lay_out,
                 struct error *err)
{
    json_object *result = link_ask(args, method, params, err);

    if (!result)
        return false;
    report_print(result, args, lay_out);
    return true;
}
