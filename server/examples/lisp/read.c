// Symbols, and turning text into forms.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "lisp.h"

enum { name_bytes = 32 };

// The main thread adds a name before any other can hold its symbol.
static char names[max_symbols][name_bytes] = {"nil", "true", "quote", "if", "define", "lambda", "begin", "try"};

Value intern(Machine* machine, const char* name) {
  for (int index = 0; index < max_symbols; ++index) {
    if (!names[index][0]) snprintf(names[index], name_bytes, "%s", name);
    if (strcmp(names[index], name) == 0) return immediate(index, tag_symbol);
  }
  fail(machine, "too many symbols");
}

const char* name_of(Value symbol) { return names[payload_of(symbol)]; }

static void* get_letter(void* input) { return (void*)(intptr_t)getc(input); }

// The input may be a terminal, and other threads go on collecting while this one waits for it.
static int next_letter(FILE* input) { return (int)(intptr_t)harrow_blocking(get_letter, input); }

static int next_visible(FILE* input) {
  for (bool in_comment = false;;) {
    const int letter = next_letter(input);
    in_comment = letter == ';' || (in_comment && letter != '\n');
    if (letter == EOF || (!in_comment && !isspace(letter))) return letter;
  }
}

static Value read_atom(Machine* machine, FILE* input, int letter) {
  char text[name_bytes] = {0};
  for (size_t length = 0; letter != EOF && !isspace(letter); letter = next_letter(input)) {
    if (letter == 0) fail(machine, "the source holds a zero byte");
    if (strchr("();", letter)) break;
    if (length == name_bytes - 1) fail(machine, "a name is longer than 31 bytes");
    text[length++] = (char)letter;
  }
  ungetc(letter, input);
  char* end = NULL;
  const int64_t number = strtoll(text, &end, 10);
  if (*end) return intern(machine, text);
  if (payload_of(immediate(number, tag_number)) != number) fail(machine, "a number needs more than 62 bits");
  return immediate(number, tag_number);
}

static Value read_from(Machine* machine, FILE* input, int letter, int depth) {
  if (letter == EOF || letter == ')') fail(machine, "the parentheses do not match");
  if (depth == max_depth) fail(machine, "a form is nested too deeply");
  if (letter == '\'') {
    const Value quoted = cons(machine, read_from(machine, input, next_visible(input), depth + 1), nil);
    return cons(machine, immediate(name_quote, tag_symbol), quoted);
  }
  if (letter != '(') return read_atom(machine, input, letter);

  const size_t roots = machine->root_count;
  Value list = nil, last = nil;
  ROOT(list);
  ROOT(last);
  while ((letter = next_visible(input)) != ')') {
    const Value pair = cons(machine, read_from(machine, input, letter, depth + 1), nil);
    if (last == nil) list = pair;
    else harrow_store_tagged(&words_of(last)[1], pair);
    last = pair;
  }
  return unroot(machine, roots, list);
}

bool read_form(Machine* machine, FILE* input, Value* form) {
  const int letter = next_visible(input);
  if (letter == EOF && ferror(input)) fail(machine, "the source cannot be read");
  if (letter != EOF) *form = read_from(machine, input, letter, 0);
  return letter != EOF;
}
