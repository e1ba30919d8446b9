/* Backtracking search: makes sudoku puzzles that have one solution and solves them, then counts
 * the ways to place n queens. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define PUZZLES 9
#define MAX_QUEENS 10
#define CELLS 81
#define ALL_DIGITS 0x1ffu

struct board {
    uint8_t cell[CELLS];
    uint16_t row[9], column[9], box[9];
};

struct search {
    int wanted, found;
    struct board solution;
};

static unsigned long guesses;
static uint32_t seed = 8128;

static int random_index(int count) {
    seed = seed * 1103515245u + 54321u;
    return (int)(seed >> 16) % count;
}

/* Writes the digit into an empty cell, or takes it out again. */
static void toggle(struct board *b, int at, int digit) {
    uint16_t bit = (uint16_t)(1u << (digit - 1));
    b->cell[at] ^= (uint8_t)digit;
    b->row[at / 9] ^= bit;
    b->column[at % 9] ^= bit;
    b->box[at / 27 * 3 + at % 9 / 3] ^= bit;
}

static unsigned candidates(const struct board *b, int at) {
    return ALL_DIGITS & ~(b->row[at / 9] | b->column[at % 9] | b->box[at / 27 * 3 + at % 9 / 3]);
}

static int count_bits(unsigned bits) {
    int count = 0;
    for (; bits; bits &= bits - 1)
        count++;
    return count;
}

static void explore(struct board *b, struct search *s) {
    int tightest = -1, fewest = 10;
    for (int at = 0; at < CELLS && fewest > 1; at++) {
        if (b->cell[at])
            continue;
        int options = count_bits(candidates(b, at));
        if (options < fewest) {
            fewest = options;
            tightest = at;
        }
    }
    if (tightest < 0) {
        s->solution = *b;
        s->found++;
        return;
    }
    for (unsigned left = candidates(b, tightest); left && s->found < s->wanted; left &= left - 1) {
        int digit = __builtin_ctz(left) + 1;
        guesses++;
        toggle(b, tightest, digit);
        explore(b, s);
        toggle(b, tightest, digit);
    }
}

static struct search solve(struct board b, int wanted) {
    struct search s = {.wanted = wanted};
    explore(&b, &s);
    return s;
}

static void shuffle(uint8_t *items, int count) {
    for (int i = 0; i < count; i++) {
        int other = random_index(i + 1);
        items[i] = (uint8_t)i;
        items[i] = items[other];
        items[other] = (uint8_t)i;
    }
}

/* The three boxes on the diagonal do not constrain each other, so any digits will do there. */
static struct board full_board(void) {
    struct board b;
    memset(&b, 0, sizeof b);
    for (int box = 0; box < 3; box++) {
        uint8_t digits[9];
        shuffle(digits, 9);
        for (int i = 0; i < 9; i++)
            toggle(&b, box * 30 + i / 3 * 9 + i % 3, digits[i] + 1);
    }
    return solve(b, 1).solution;
}

static int remove_clues(struct board *b) {
    uint8_t order[CELLS];
    int clues = CELLS;
    shuffle(order, CELLS);
    for (int i = 0; i < CELLS && clues > 28; i++) {
        int digit = b->cell[order[i]];
        toggle(b, order[i], digit);
        if (solve(*b, 2).found == 1)
            clues--;
        else
            toggle(b, order[i], digit);
    }
    return clues;
}

static long queens(unsigned free_columns, unsigned rising, unsigned falling) {
    if (!free_columns)
        return 1;
    long ways = 0;
    for (unsigned safe = free_columns & ~(rising | falling); safe; safe &= safe - 1) {
        unsigned bit = safe & -safe;
        ways += queens(free_columns ^ bit, (rising | bit) << 1, (falling | bit) >> 1);
    }
    return ways;
}

int main(void) {
    static const long known[] = {1, 1, 0, 0, 2, 10, 4, 40, 92, 352, 724};
    for (int p = 0; p < PUZZLES; p++) {
        struct board answer = full_board(), puzzle = answer;
        int clues = remove_clues(&puzzle);
        struct search s = solve(puzzle, 2);
        if (s.found != 1 || memcmp(s.solution.cell, answer.cell, CELLS) != 0)
            return 1;
        for (int at = 0; at < CELLS; at++)
            putchar(".123456789"[puzzle.cell[at]]);
        printf(" %d clues\n", clues);
    }
    printf("%lu guesses\nqueens", guesses);
    for (int n = 4; n <= MAX_QUEENS; n++) {
        long ways = queens((1u << n) - 1, 0, 0);
        printf(" %ld", ways);
        if (ways != known[n])
            return 1;
    }
    putchar('\n');
    return 0;
}
