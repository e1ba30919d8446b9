/* Assembles three routines for a stack machine and runs them in a switch-dispatched bytecode
 * interpreter, comparing each result with the same computation in C. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIEVE_LIMIT 15000
#define MIX_ROUNDS 22000
#define FIB_INDEX 21
#define MEMORY_SIZE 16384
#define STACK_SIZE 128
#define LOCALS 4

enum opcode {
    PUSH, DUP, SWAP, GET, SET, LOAD, STORE, ADD, SUB, MUL, XOR, SHL, SHR, LESS,
    JUMP, JUMPZ, CALL, RETURN, OPCODE_COUNT
};

static const struct {
    const char *name;
    uint8_t operand_bytes;
} opcodes[OPCODE_COUNT] = {
    {"push", 2},  {"dup", 0}, {"swap", 0}, {"get", 1},   {"set", 1},  {"load", 0},
    {"store", 0}, {"add", 0}, {"sub", 0},  {"mul", 0},   {"xor", 0},  {"shl", 0},
    {"shr", 0},   {"less", 0}, {"jump", 2}, {"jumpz", 2}, {"call", 2}, {"return", 0},
};

/* Labels are capital letters. A routine finds its argument in local 0. */
static const char listing[] =
    "S: push 2 set 1 "
    "A: get 1 get 0 less jumpz D get 1 load jumpz B jump C "
    "B: get 3 push 1 add set 3 get 1 dup mul set 2 "
    "E: get 2 get 0 less jumpz C push 1 get 2 store get 2 get 1 add set 2 jump E "
    "C: get 1 push 1 add set 1 jump A "
    "D: get 3 return "
    "M: push 1 "
    "N: dup push 13 shl xor dup push 17 shr xor dup push 5 shl xor get 0 add "
    "   get 0 push 1 sub dup set 0 jumpz O jump N "
    "O: return "
    "F: push 1 get 0 less jumpz G get 0 push 1 sub call F get 0 push 2 sub call F "
    "   swap add return "
    "G: get 0 return";

struct frame {
    unsigned resume;
    uint32_t locals[LOCALS];
};

struct machine {
    uint8_t code[512];
    unsigned labels[26];
    uint8_t memory[MEMORY_SIZE];
    unsigned long steps;
};

static void trap(const char *why) {
    printf("trap: %s\n", why);
    exit(1);
}

static size_t next_token(const char **text) {
    *text += strspn(*text, " ");
    return strcspn(*text, " ");
}

static int find_opcode(const char *name, size_t length) {
    for (int op = 0; op < OPCODE_COUNT; op++)
        if (strlen(opcodes[op].name) == length && !memcmp(opcodes[op].name, name, length))
            return op;
    trap("unknown mnemonic");
    return -1;
}

/* Run twice: the first pass learns where the labels are. */
static unsigned assemble(struct machine *m, const char *text) {
    unsigned size = 0;
    for (size_t length; (length = next_token(&text)) > 0; text += length) {
        if (text[length - 1] == ':') {
            m->labels[*text - 'A'] = size;
            continue;
        }
        int op = find_opcode(text, length);
        m->code[size++] = (uint8_t)op;
        if (opcodes[op].operand_bytes == 0)
            continue;
        text += length;
        length = next_token(&text);
        unsigned operand = *text >= 'A' ? m->labels[*text - 'A'] : (unsigned)atoi(text);
        for (int i = 0; i < opcodes[op].operand_bytes; i++)
            m->code[size++] = (uint8_t)(operand >> 8 * i);
    }
    return size;
}

static unsigned wide_operand(const struct machine *m, unsigned pc) {
    return m->code[pc] | m->code[pc + 1] << 8;
}

static uint32_t execute(struct machine *m, char entry, uint32_t argument) {
    uint32_t stack[STACK_SIZE], *top = stack;
    struct frame frames[STACK_SIZE], *frame = frames;
    unsigned pc = m->labels[entry - 'A'];
    *frame = (struct frame){0, {argument}};
    for (;;) {
        uint32_t held;
        m->steps++;
        if (__builtin_expect(top == stack + STACK_SIZE - 1, 0))
            trap("stack overflow");
        switch (m->code[pc++]) {
        case PUSH:
            *++top = wide_operand(m, pc);
            pc += 2;
            break;
        case DUP:
            top[1] = top[0];
            top++;
            break;
        case SWAP:
            held = top[0];
            top[0] = top[-1];
            top[-1] = held;
            break;
        case GET:
            *++top = frame->locals[m->code[pc++]];
            break;
        case SET:
            frame->locals[m->code[pc++]] = *top--;
            break;
        case LOAD:
            *top = m->memory[*top % MEMORY_SIZE];
            break;
        case STORE:
            m->memory[top[0] % MEMORY_SIZE] = (uint8_t)top[-1];
            top -= 2;
            break;
        case ADD:
            held = *top--;
            *top += held;
            break;
        case SUB:
            held = *top--;
            *top -= held;
            break;
        case MUL:
            held = *top--;
            *top *= held;
            break;
        case XOR:
            held = *top--;
            *top ^= held;
            break;
        case SHL:
            held = *top--;
            *top <<= held & 31;
            break;
        case SHR:
            held = *top--;
            *top >>= held & 31;
            break;
        case LESS:
            held = *top--;
            *top = *top < held;
            break;
        case JUMP:
            pc = wide_operand(m, pc);
            break;
        case JUMPZ:
            pc = *top-- ? pc + 2 : wide_operand(m, pc);
            break;
        case CALL:
            if (__builtin_expect(++frame == frames + STACK_SIZE, 0))
                trap("calls nested too deeply");
            *frame = (struct frame){pc + 2, {*top--}};
            pc = wide_operand(m, pc);
            break;
        case RETURN:
            if (frame == frames)
                return *top;
            pc = frame->resume;
            frame--;
            break;
        default:
            trap("illegal instruction");
        }
    }
}

static uint32_t native_primes(uint32_t limit) {
    uint32_t count = limit > 2;
    for (uint32_t n = 3; n < limit; n += 2) {
        uint32_t d = 3;
        while (d * d <= n && n % d)
            d += 2;
        count += d * d > n;
    }
    return count;
}

static uint32_t native_mix(uint32_t rounds) {
    uint32_t x = 1;
    for (; rounds; rounds--) {
        x ^= x << 13;
        x ^= x >> 17;
        x = (x ^ x << 5) + rounds;
    }
    return x;
}

static uint32_t native_fib(uint32_t n, uint32_t a, uint32_t b) {
    return n ? native_fib(n - 1, b, a + b) : a;
}

static void check(struct machine *m, char entry, uint32_t argument, uint32_t expected) {
    uint32_t result = execute(m, entry, argument);
    printf("%c(%u) = %u after %lu steps\n", entry, argument, result, m->steps);
    if (result != expected)
        trap("wrong result");
}

int main(void) {
    static struct machine m;
    assemble(&m, listing);
    printf("%u bytes of code\n", assemble(&m, listing));
    check(&m, 'S', SIEVE_LIMIT, native_primes(SIEVE_LIMIT));
    check(&m, 'M', MIX_ROUNDS, native_mix(MIX_ROUNDS));
    check(&m, 'F', FIB_INDEX, native_fib(FIB_INDEX, 0, 1));
    return 0;
}
