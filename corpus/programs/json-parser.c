/* Generates JSON documents with integer numbers, parses them into trees and writes them back.
 * Also checks that malformed documents are rejected. */
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DOCUMENTS 230
#define MAX_VALUES 4096
#define MAX_DEPTH 12
#define TEXT_SIZE 32768

enum kind { NOTHING, BOOLEAN, NUMBER, STRING, ARRAY, OBJECT, KIND_COUNT };

struct value {
    enum kind kind;
    const char *name;
    struct value *next;
    union {
        bool truth;
        long long number;
        const char *string;
        struct value *first;
    } as;
};

struct text {
    size_t size;
    char data[TEXT_SIZE];
};

struct parser {
    const char *at;
    const char *error;
    size_t value_count;
    struct value values[MAX_VALUES];
    struct text strings;
};

static uint32_t seed = 99;

static unsigned pick(unsigned bound) {
    seed = seed * 22695477u + 1;
    return (seed >> 12) % bound;
}

static void put(struct text *t, char c) {
    if (__builtin_expect(t->size == TEXT_SIZE, 0))
        exit(2);
    t->data[t->size++] = c;
}

static void put_digits(struct text *t, unsigned long long n) {
    if (n >= 10)
        put_digits(t, n / 10);
    put(t, (char)('0' + n % 10));
}

static void put_quoted(struct text *t, const char *s) {
    put(t, '"');
    for (; *s; s++) {
        if (*s == '"' || *s == '\\' || *s == '\n' || *s == '\t')
            put(t, '\\');
        put(t, *s == '\n' ? 'n' : *s == '\t' ? 't' : *s);
    }
    put(t, '"');
}

/* Understands %d (a long long), %s (a bare string) and %q (a quoted string). */
static void emit(struct text *t, const char *format, ...) {
    va_list args;
    va_start(args, format);
    for (; *format; format++) {
        if (*format != '%') {
            put(t, *format);
        } else if (*++format == 'd') {
            long long n = va_arg(args, long long);
            if (n < 0)
                put(t, '-');
            put_digits(t, (unsigned long long)llabs(n));
        } else if (*format == 'q') {
            put_quoted(t, va_arg(args, const char *));
        } else {
            for (const char *s = va_arg(args, const char *); *s; s++)
                put(t, *s);
        }
    }
    va_end(args);
}

static void generate(struct text *t, int depth) {
    static const char *const words[] = {
        "id", "title", "two\nlines", "say \"yes\"", "left\\right", "a\tb", "items", "",
    };
    unsigned kind = depth < 2 ? ARRAY + pick(2) : pick(depth < 5 ? KIND_COUNT : ARRAY);
    switch (kind) {
    case NOTHING:
        emit(t, "null");
        break;
    case BOOLEAN:
        emit(t, "%s", pick(2) ? "true" : "false");
        break;
    case NUMBER:
        emit(t, "%d", (long long)pick(1000000) - 300000);
        break;
    case STRING:
        emit(t, "%q", words[pick(8)]);
        break;
    default:
        put(t, kind == ARRAY ? '[' : '{');
        for (unsigned i = 0, n = depth ? pick(7) : 6; i < n; i++) {
            if (i)
                emit(t, ", ");
            if (kind == OBJECT)
                emit(t, "%q: ", words[pick(8)]);
            generate(t, depth + 1);
        }
        put(t, kind == ARRAY ? ']' : '}');
    }
}

static void *fail(struct parser *p, const char *why) {
    if (!p->error)
        p->error = why;
    return NULL;
}

static void skip_space(struct parser *p) {
    while (*p->at == ' ' || *p->at == '\n' || *p->at == '\t' || *p->at == '\r')
        p->at++;
}

static bool take(struct parser *p, char c) {
    skip_space(p);
    if (*p->at != c)
        return false;
    p->at++;
    return true;
}

static bool take_word(struct parser *p, const char *word) {
    if (strncmp(p->at, word, strlen(word)) != 0)
        return false;
    p->at += strlen(word);
    return true;
}

static const char *parse_string(struct parser *p) {
    const char *start = p->strings.data + p->strings.size;
    if (!take(p, '"'))
        return fail(p, "expected a string");
    for (char c; (c = *p->at++) != '"';) {
        if (c == '\0')
            return fail(p, "unfinished string");
        if (c == '\\') {
            switch (c = *p->at++) {
            case 'n':
                c = '\n';
                break;
            case 't':
                c = '\t';
                break;
            case '"':
            case '/':
            case '\\':
                break;
            default:
                return fail(p, "unknown escape");
            }
        }
        put(&p->strings, c);
    }
    put(&p->strings, '\0');
    return start;
}

static struct value *parse_number(struct parser *p, struct value *v) {
    bool negative = take(p, '-');
    int digits = 0;
    v->kind = NUMBER;
    v->as.number = 0;
    while (*p->at >= '0' && *p->at <= '9') {
        if (++digits > 18)
            return fail(p, "number too long");
        v->as.number = v->as.number * 10 + (*p->at++ - '0');
    }
    if (negative)
        v->as.number = -v->as.number;
    return digits ? v : fail(p, "expected a value");
}

static struct value *parse_value(struct parser *p, int depth);

static struct value *parse_members(struct parser *p, struct value *v, char closer, int depth) {
    struct value **link = &v->as.first;
    *link = NULL;
    v->kind = closer == ']' ? ARRAY : OBJECT;
    if (take(p, closer))
        return v;
    do {
        const char *name = NULL;
        if (v->kind == OBJECT && (!(name = parse_string(p)) || !take(p, ':')))
            return fail(p, "expected a colon");
        if (!(*link = parse_value(p, depth + 1)))
            return NULL;
        (*link)->name = name;
        link = &(*link)->next;
    } while (take(p, ','));
    return take(p, closer) ? v : fail(p, "unclosed bracket");
}

static struct value *parse_value(struct parser *p, int depth) {
    if (depth > MAX_DEPTH || p->value_count == MAX_VALUES)
        return fail(p, "document too large");
    struct value *v = &p->values[p->value_count++];
    *v = (struct value){.kind = NOTHING};
    skip_space(p);
    switch (*p->at) {
    case '[':
    case '{':
        return parse_members(p, v, *p->at++ == '[' ? ']' : '}', depth);
    case '"':
        v->kind = STRING;
        v->as.string = parse_string(p);
        return v->as.string ? v : NULL;
    case 't':
    case 'f':
        v->kind = BOOLEAN;
        v->as.truth = *p->at == 't';
        return take_word(p, v->as.truth ? "true" : "false") ? v : fail(p, "unknown word");
    case 'n':
        return take_word(p, "null") ? v : fail(p, "unknown word");
    default:
        return parse_number(p, v);
    }
}

static struct value *parse(struct parser *p, const char *source) {
    p->at = source;
    p->error = NULL;
    p->value_count = p->strings.size = 0;
    struct value *root = parse_value(p, 0);
    return root && take(p, '\0') ? root : fail(p, "text after the end");
}

static void write_value(struct text *t, const struct value *v) {
    if (v->name)
        emit(t, "%q: ", v->name);
    switch (v->kind) {
    case NOTHING:
        emit(t, "null");
        break;
    case BOOLEAN:
        emit(t, v->as.truth ? "true" : "false");
        break;
    case NUMBER:
        emit(t, "%d", v->as.number);
        break;
    case STRING:
        put_quoted(t, v->as.string);
        break;
    default:
        put(t, v->kind == ARRAY ? '[' : '{');
        for (const struct value *item = v->as.first; item; item = item->next) {
            write_value(t, item);
            if (item->next)
                emit(t, ", ");
        }
        put(t, v->kind == ARRAY ? ']' : '}');
    }
}

int main(void) {
    static const char *const malformed[] = {
        "[1, 2", "{\"a\" 1}", "\"open", "[tru]", "[1,]", "{} x", "\"\\q\"",
        "1234567890123456789", "[[[[[[[[[[[[[[0]]]]]]]]]]]]]]",
    };
    static struct parser p;
    static struct text source, copy;
    int kinds[KIND_COUNT] = {0};
    long long sum = 0;
    size_t bytes = 0;
    for (int d = 0; d < DOCUMENTS; d++) {
        source.size = copy.size = 0;
        generate(&source, 0);
        put(&source, '\0');
        const struct value *root = parse(&p, source.data);
        if (!root)
            return 1;
        write_value(&copy, root);
        put(&copy, '\0');
        if (strcmp(source.data, copy.data) != 0)
            return 1;
        for (size_t i = 0; i < p.value_count; i++) {
            kinds[p.values[i].kind]++;
            if (p.values[i].kind == NUMBER)
                sum += p.values[i].as.number;
        }
        bytes += copy.size;
    }
    printf("%zu bytes, numbers sum to %lld\nkinds", bytes, sum);
    for (int k = 0; k < KIND_COUNT; k++)
        printf(" %d", kinds[k]);
    putchar('\n');
    for (size_t i = 0; i < sizeof malformed / sizeof *malformed; i++) {
        if (parse(&p, malformed[i]))
            return 1;
        printf("%s at %td\n", p.error, p.at - malformed[i]);
    }
    return 0;
}
