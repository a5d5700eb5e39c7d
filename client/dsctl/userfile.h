/* userfile.h: the one reader of files that people write. A byte order mark is dropped, CRLF and CR become LF, and the
 * path "-" is stdin. Errors name the file and the line. */
#pragma once

#include "base/error.h"
#include "client/json.h"

#define USERFILE_MAX_BYTES (256u << 20)
#define USERFILE_MAX_DEPTH 256 /* of JSON */

/* Each fills an empty `out`. The first leaves the encoding to be checked, line by line, by userfile_parse. */
bool userfile_bytes(struct buf *out, const char *path, size_t limit, struct error *err);
bool userfile_text(struct buf *out, const char *path, struct error *err);
/* An object or an array, which the caller releases. */
json_object *userfile_json(const char *path, struct error *err);
/* The same for text that starts on line `line` of its file. Errors name only the line. */
json_object *userfile_parse(struct str text, size_t line, struct error *err);

/* For text that was read some other way. */
void userfile_normalise(struct buf *text);
const char *userfile_name(const char *path);
/* Takes the next line, without its line feed, from *rest. False at the end. */
bool userfile_line(struct str *rest, struct str *line);
/* Without blank lines at the start and white space at the end. */
struct str userfile_trim(struct str text);
