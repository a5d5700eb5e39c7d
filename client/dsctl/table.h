/* table.h: an array of JSON objects as aligned columns. Cells never hold control characters. */
#pragma once

#include "client/json.h"

typedef void cell_format(struct buf *cell, json_object *value);

/* A table's columns end with one that has no heading. */
struct column {
    const char *heading;
    const char *path;    /* of the value in a row; "" is the row itself */
    cell_format *format; /* NULL: as JSON spells it */
    bool right;          /* aligned so */
    bool elastic;        /* is cut first when the table is too wide */
};

cell_format cell_size, cell_duration;

/* Appends the headings and the first n_rows rows, each as a line. A `width` of 0 is no limit. */
void table_render(struct buf *out, const struct column columns[], json_object *rows, size_t n_rows, int width);
/* All rows, on stdout. */
void table_print(const struct column columns[], json_object *rows);
/* One object on stdout, with a line for each column whose value it has. */
void table_print_facts(const struct column columns[], json_object *object);
