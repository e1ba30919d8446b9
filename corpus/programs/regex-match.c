/* Compiles regular expressions for a backtracking matcher that dispatches by computed goto, and
 * counts their matches in a generated log. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LINES 1000
#define MAX_CODE 96
#define MAX_SETS 16
#define MAX_CHOICES 256

enum { LITERAL, ANY, SET, SPLIT, JUMP, LINE_START, LINE_END, ACCEPT };

/* Jumps are relative, so that compiled pieces can be moved. A split tries `first` first. */
struct instruction {
    uint8_t op;
    uint8_t value;
    int16_t first;
    int16_t second;
};

struct regex {
    const char *source;
    int size;
    int set_count;
    struct instruction code[MAX_CODE];
    uint32_t sets[MAX_SETS][8];
};

static unsigned long backtracks;

static void insert(struct regex *r, int at, struct instruction in) {
    if (r->size == MAX_CODE)
        exit(2);
    memmove(r->code + at + 1, r->code + at, (size_t)(r->size - at) * sizeof in);
    r->code[at] = in;
    r->size++;
}

static void append(struct regex *r, int op, int value) {
    insert(r, r->size, (struct instruction){(uint8_t)op, (uint8_t)value, 0, 0});
}

static struct instruction branch(int op, int first, int second) {
    return (struct instruction){(uint8_t)op, 0, (int16_t)first, (int16_t)second};
}

static void compile_set(struct regex *r) {
    uint32_t *set = r->sets[r->set_count];
    int negated = *r->source == '^';
    for (r->source += negated; *r->source != ']'; r->source++) {
        int low = (uint8_t)*r->source;
        if (r->source[1] == '-' && r->source[2] != ']')
            r->source += 2;
        for (int c = low; c <= (uint8_t)*r->source; c++)
            set[c / 32] |= 1u << c % 32;
    }
    r->source++;
    for (int i = 0; negated && i < 8; i++)
        set[i] = ~set[i];
    set[0] &= ~1u;
    append(r, SET, r->set_count++);
}

static void compile_choice(struct regex *r);

static void compile_atom(struct regex *r) {
    char c = *r->source++;
    switch (c) {
    case '(':
        compile_choice(r);
        r->source++;
        break;
    case '[':
        compile_set(r);
        break;
    case '.':
        append(r, ANY, 0);
        break;
    case '^':
        append(r, LINE_START, 0);
        break;
    case '$':
        append(r, LINE_END, 0);
        break;
    default:
        append(r, LITERAL, c == '\\' ? *r->source++ : c);
    }
}

static void compile_repeat(struct regex *r) {
    int start = r->size;
    compile_atom(r);
    int length = r->size - start;
    if (*r->source == '*') {
        insert(r, start, branch(SPLIT, 1, length + 2));
        insert(r, r->size, branch(JUMP, -length - 1, 0));
    } else if (*r->source == '+') {
        insert(r, r->size, branch(SPLIT, -length, 1));
    } else if (*r->source == '?') {
        insert(r, start, branch(SPLIT, 1, length + 1));
    } else {
        return;
    }
    r->source++;
}

static void compile_choice(struct regex *r) {
    int start = r->size;
    while (*r->source && *r->source != '|' && *r->source != ')')
        compile_repeat(r);
    if (*r->source != '|')
        return;
    r->source++;
    insert(r, start, branch(SPLIT, 1, r->size - start + 2));
    int jump = r->size;
    append(r, JUMP, 0);
    compile_choice(r);
    r->code[jump].first = (int16_t)(r->size - jump);
}

/* Returns where a match that begins at `at` ends, or -1. */
static int match_at(const struct regex *r, const uint8_t *line, int at) {
    static const void *const handlers[] = {
        &&literal, &&any, &&set, &&split, &&jump, &&line_start, &&line_end, &&accept,
    };
    struct {
        const struct instruction *pc;
        int at;
    } choices[MAX_CHOICES];
    const struct instruction *pc = r->code;
    int open = 0;
    goto *handlers[pc->op];
literal:
    if (line[at++] != pc->value)
        goto retreat;
    goto *handlers[(++pc)->op];
any:
    if (!line[at++])
        goto retreat;
    goto *handlers[(++pc)->op];
set:
    if (!(r->sets[pc->value][line[at] / 32] >> line[at] % 32 & 1))
        goto retreat;
    at++;
    goto *handlers[(++pc)->op];
split:
    if (open == MAX_CHOICES)
        exit(2);
    choices[open].pc = pc + pc->second;
    choices[open++].at = at;
jump:
    pc += pc->first;
    goto *handlers[pc->op];
line_start:
    if (at != 0)
        goto retreat;
    goto *handlers[(++pc)->op];
line_end:
    if (line[at])
        goto retreat;
    goto *handlers[(++pc)->op];
retreat:
    if (open == 0)
        return -1;
    backtracks++;
    pc = choices[--open].pc;
    at = choices[open].at;
    goto *handlers[pc->op];
accept:
    return at;
}

static void generate_line(char *line, size_t size, uint64_t number) {
    static const char *const verbs[] = {"GET", "PUT", "POST", "HEAD"};
    static const char *const items[] = {"index.html", "logo.png", "report", "banana.txt"};
    static const int statuses[] = {200, 200, 200, 204, 301, 404, 500, 503};
    uint64_t bits = (number + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 29) * 0xd6e8feb86659fd93u;
    unsigned r = (unsigned)(bits >> 32);
    snprintf(line, size, "%02u:%02u %s /v%u.%u/%s user=%c%c%u %d", r % 24, r / 24 % 60,
             verbs[r >> 11 & 3], r >> 13 & 3, r >> 15 & 15, items[r >> 19 & 3], 'a' + r % 23,
             'a' + r % 19, r % 1009, statuses[r >> 29]);
}

int main(void) {
    static const char *const patterns[] = {
        "^[0-2][0-9]:[0-5][0-9] ", "(PUT|POST).* 50[0-9]$", "[a-z]+\\.(html?|png)", "b(an)+a",
        "v[0-9]+(\\.[0-9]+)*", "[^ =]+=[a-m]*[0-9]+", "e.*r.*4$",
    };
    static char lines[LINES][64];
    for (int i = 0; i < LINES; i++)
        generate_line(lines[i], sizeof lines[i], (uint64_t)i);
    for (size_t p = 0; p < sizeof patterns / sizeof *patterns; p++) {
        struct regex r = {.source = patterns[p]};
        int matches = 0, covered = 0;
        compile_choice(&r);
        append(&r, ACCEPT, 0);
        for (int i = 0; i < LINES; i++) {
            for (int at = 0; lines[i][at]; at++) {
                int end = match_at(&r, (const uint8_t *)lines[i], at);
                if (end > at) {
                    matches++;
                    covered += end - at;
                    at = end - 1;
                }
            }
        }
        printf("%-26s %d matches, %d bytes\n", patterns[p], matches, covered);
        if (p == 0 && matches != LINES)
            return 1;
    }
    printf("%lu backtracks\n", backtracks);
    return 0;
}
