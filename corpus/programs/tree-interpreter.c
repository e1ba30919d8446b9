/* Parses a small functional language by precedence climbing, folds its constants and runs it by
 * walking the syntax tree. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCALE 130
#define MAX_NODES 512
#define MAX_FUNCTIONS 24
#define MAX_ARGS 4
#define NAME_SIZE 12

static const char script[] =
    "fib(n) = n < 2 ? n : fib(n - 1) + fib(n - 2);"
    "even(n) = n ~ 0 ? 1 : odd(n - 1);"
    "odd(n) = n ~ 0 ? 0 : even(n - 1);"
    "gcd(a, b) = b ~ 0 ? a : gcd(b, a % b);"
    "phi(n, k) = k < 1 ? 0 : (gcd(n, k) ~ 1) + phi(n, k - 1);"
    "hail(n) = n ~ 1 ? 0 : 1 + hail(n % 2 ? 3 * n + 1 : n / 2);"
    "rough(n, d) = n < d * d | n % d > 0 & rough(n, d + 1);"
    "power(b, e, m) = e ~ 0 ? 1 : power(b * b % m, e / 2, m) * (e % 2 ? b : 1) % m;"
    "totients(n) = n < 1 ? 0 : phi(n, n) + totients(n - 1);"
    "hails(n) = n < 1 ? 0 : hail(n) * (even(n) ? 1 : -1) + hails(n - 1);"
    "primes(n) = n < 2 ? 0 : rough(n, 2) + primes(n - 1);"
    "powers(n) = n < 1 ? 0 : power(n, 1000 + 3 * 7, 100 * 100 + 7) + powers(n - 1);";

typedef enum { CONSTANT, ARGUMENT, BINARY, CHOICE, CALL } node_type;

typedef struct node {
    node_type type;
    union {
        long long constant;
        int index;
        char symbol;
    };
    int count;
    struct node *child[MAX_ARGS];
} node;

typedef struct {
    char name[NAME_SIZE];
    int arity;
    node *body;
} function;

static node nodes[MAX_NODES];
static function functions[MAX_FUNCTIONS];
static char parameters[MAX_ARGS][NAME_SIZE];
static int node_count, function_count, parameter_count, folded;
static long calls;
static const char *cursor = script;

__attribute__((noreturn, format(printf, 1, 2))) static void die(const char *format, ...) {
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    exit(1);
}

static unsigned char peek(void) {
    while (*cursor == ' ')
        cursor++;
    return (unsigned char)*cursor;
}

static int accept(char c) {
    if (peek() != (unsigned char)c)
        return 0;
    cursor++;
    return 1;
}

static void expect(char c) {
    if (!accept(c))
        die("expected '%c' at offset %td", c, cursor - script);
}

static void read_name(char *name) {
    int length = 0;
    if (!isalpha(peek()))
        die("expected a name at offset %td", cursor - script);
    while (isalpha((unsigned char)*cursor) && length < NAME_SIZE - 1)
        name[length++] = *cursor++;
    name[length] = '\0';
}

static int function_index(const char *name) {
    for (int i = 0; i < function_count; i++)
        if (strcmp(functions[i].name, name) == 0)
            return i;
    if (function_count == MAX_FUNCTIONS)
        die("too many functions");
    strcpy(functions[function_count].name, name);
    return function_count++;
}

static node *make(node contents) {
    if (node_count == MAX_NODES)
        die("script too long");
    nodes[node_count] = contents;
    return &nodes[node_count++];
}

static long long arithmetic(char symbol, long long a, long long b) {
    switch (symbol) {
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    case '<': return a < b;
    case '>': return a > b;
    case '~': return a == b;
    case '&': return a && b;
    case '|': return a || b;
    }
    if (b == 0)
        die("division of %lld by zero", a);
    return symbol == '/' ? a / b : a % b;
}

static node *make_binary(char symbol, node *left, node *right) {
    if (left->type == CONSTANT && right->type == CONSTANT) {
        left->constant = arithmetic(symbol, left->constant, right->constant);
        folded++;
        return left;
    }
    return make((node){.type = BINARY, .symbol = symbol, .count = 2, .child = {left, right}});
}

static node *parse_expression(void);

static node *parse_operand(void) {
    if (accept('(')) {
        node *inner = parse_expression();
        expect(')');
        return inner;
    }
    if (accept('-')) {
        node *zero = make((node){.type = CONSTANT, .constant = 0});
        return make_binary('-', zero, parse_operand());
    }
    if (isdigit(peek())) {
        char *end;
        long long value = strtoll(cursor, &end, 10);
        cursor = end;
        return make((node){.type = CONSTANT, .constant = value});
    }
    char name[NAME_SIZE];
    read_name(name);
    if (accept('(')) {
        node *call = make((node){.type = CALL, .index = function_index(name)});
        do {
            node *argument = parse_expression();
            call->child[call->count++] = argument;
        } while (call->count < MAX_ARGS && accept(','));
        expect(')');
        return call;
    }
    for (int i = 0; i < parameter_count; i++)
        if (strcmp(parameters[i], name) == 0)
            return make((node){.type = ARGUMENT, .index = i});
    die("unknown name %s", name);
}

static node *parse_binary(int weakest) {
    static const unsigned char strength[256] = {
        ['|'] = 1, ['&'] = 2, ['<'] = 3, ['>'] = 3, ['~'] = 3,
        ['+'] = 4, ['-'] = 4, ['*'] = 5, ['/'] = 5, ['%'] = 5,
    };
    node *left = parse_operand();
    for (int level; (level = strength[peek()]) >= weakest;) {
        char symbol = *cursor++;
        left = make_binary(symbol, left, parse_binary(level + 1));
    }
    return left;
}

static node *parse_expression(void) {
    node *test = parse_binary(1);
    if (!accept('?'))
        return test;
    node *yes = parse_expression();
    expect(':');
    node *no = parse_expression();
    return make((node){.type = CHOICE, .count = 3, .child = {test, yes, no}});
}

static void parse_definition(void) {
    char name[NAME_SIZE];
    read_name(name);
    function *f = &functions[function_index(name)];
    expect('(');
    parameter_count = 0;
    do
        read_name(parameters[parameter_count++]);
    while (parameter_count < MAX_ARGS && accept(','));
    expect(')');
    expect('=');
    f->arity = parameter_count;
    f->body = parse_expression();
    expect(';');
}

static long long evaluate(const node *n, const long long *frame);

static long long evaluate_call(const node *n, const long long *frame) {
    const function *f = &functions[n->index];
    long long arguments[MAX_ARGS];
    if (!f->body || f->arity != n->count)
        die("no function %s of %d arguments", f->name, n->count);
    for (int i = 0; i < n->count; i++)
        arguments[i] = evaluate(n->child[i], frame);
    calls++;
    return evaluate(f->body, arguments);
}

static long long evaluate_binary(const node *n, const long long *frame) {
    long long left = evaluate(n->child[0], frame);
    if ((n->symbol == '&' && !left) || (n->symbol == '|' && left))
        return left != 0;
    return arithmetic(n->symbol, left, evaluate(n->child[1], frame));
}

static long long evaluate(const node *n, const long long *frame) {
    switch (n->type) {
    case CONSTANT:
        return n->constant;
    case ARGUMENT:
        return frame[n->index];
    case BINARY:
        return evaluate_binary(n, frame);
    case CHOICE:
        return evaluate(n->child[evaluate(n->child[0], frame) ? 1 : 2], frame);
    case CALL:
        return evaluate_call(n, frame);
    }
    die("corrupt node");
}

static long long run(const char *name, long long argument) {
    node value = {.type = CONSTANT, .constant = argument};
    node call = {.type = CALL, .index = function_index(name), .count = 1, .child = {&value}};
    long long result = evaluate(&call, NULL);
    printf("%s(%lld) = %lld\n", name, argument, result);
    return result;
}

int main(void) {
    while (peek())
        parse_definition();
    if (run("fib", 17) != 1597 || run("primes", 200) != 46)
        die("wrong answer");
    run("totients", SCALE);
    run("hails", SCALE);
    run("powers", SCALE);
    printf("%d nodes, %d folded, %ld calls\n", node_count, folded, calls);
    return 0;
}
