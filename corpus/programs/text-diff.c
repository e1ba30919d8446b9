/* Compares two versions of a text line by line (longest common subsequence), scores the changed
 * lines by edit distance, and applies the resulting patch to check it. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define VERSIONS 10
#define START_LINES 180
#define MAX_LINES 256
#define LINE_SIZE 56

struct document {
    int count;
    char lines[MAX_LINES][LINE_SIZE];
};

enum action { KEEP, REMOVE, ADD };

struct edit {
    unsigned action : 2;
    unsigned line : 14; /* in the new text for ADD, otherwise in the old one */
};

static uint32_t seed = 555;

static int roll(int sides) {
    seed = seed * 69069u + 362437u;
    return (int)((uint64_t)seed * (uint64_t)sides >> 32);
}

static void invent_line(char *line) {
    static const char *const pieces[] = {
        "total", " = ", "count", " + 1", "if (", ") ", "return ", "next", "->", "[i]", "; ", "0",
    };
    line[0] = '\0';
    for (int n = 3 + roll(5); n > 0; n--)
        strcat(line, pieces[roll(12)]);
}

static void revise(struct document *d) {
    for (int changes = 0; changes < 70; changes++) {
        int at = roll(d->count), kind = roll(5);
        size_t below = (size_t)(d->count - at);
        if (kind == 0 && d->count < MAX_LINES) {
            memmove(d->lines + at + 1, d->lines + at, below * LINE_SIZE);
            invent_line(d->lines[at]);
            d->count++;
        } else if (kind == 1) {
            memmove(d->lines + at, d->lines + at + 1, (below - 1) * LINE_SIZE);
            d->count--;
        } else {
            int column = roll((int)strlen(d->lines[at]));
            d->lines[at][column] = (char)('a' + roll(26));
        }
    }
}

static void fingerprint(const struct document *d, uint64_t *prints) {
    for (int i = 0; i < d->count; i++) {
        prints[i] = 14695981039346656037u;
        for (const char *c = d->lines[i]; *c; c++)
            prints[i] = (prints[i] ^ (uint8_t)*c) * 1099511628211u;
    }
}

static int diff(const struct document *old, const struct document *new, struct edit *script) {
    static uint16_t common[MAX_LINES + 1][MAX_LINES + 1];
    uint64_t a[MAX_LINES], b[MAX_LINES];
    int n = old->count, m = new->count, size = 0;
    fingerprint(old, a);
    fingerprint(new, b);
    memset(common[n], 0, sizeof common[n]);
    for (int i = n - 1; i >= 0; i--) {
        common[i][m] = 0;
        for (int j = m - 1; j >= 0; j--) {
            if (a[i] == b[j])
                common[i][j] = common[i + 1][j + 1] + 1;
            else if (common[i + 1][j] >= common[i][j + 1])
                common[i][j] = common[i + 1][j];
            else
                common[i][j] = common[i][j + 1];
        }
    }
    for (int i = 0, j = 0; i < n || j < m;) {
        if (i < n && j < m && a[i] == b[j]) {
            script[size++] = (struct edit){KEEP, i++};
            j++;
        } else if (j == m || (i < n && common[i + 1][j] >= common[i][j + 1])) {
            script[size++] = (struct edit){REMOVE, i++};
        } else {
            script[size++] = (struct edit){ADD, j++};
        }
    }
    return size;
}

static int least(int a, int b, int c) {
    int low = a < b ? a : b;
    return low < c ? low : c;
}

static int edit_distance(const char *a, const char *b) {
    int costs[LINE_SIZE], width = (int)strlen(b);
    for (int j = 0; j <= width; j++)
        costs[j] = j;
    for (; *a; a++) {
        int diagonal = costs[0]++;
        for (int j = 1; j <= width; j++) {
            int above = costs[j];
            costs[j] = least(above + 1, costs[j - 1] + 1, diagonal + (*a != b[j - 1]));
            diagonal = above;
        }
    }
    return costs[width];
}

/* The distance from the line added at script[at] to the most similar line removed nearby. */
static int novelty(const struct edit *script, int at, const struct document *old,
                   const char *line) {
    int best = (int)strlen(line);
    for (int i = at > 10 ? at - 10 : 0; i < at; i++) {
        if (script[i].action != REMOVE)
            continue;
        int distance = edit_distance(old->lines[script[i].line], line);
        if (distance < best)
            best = distance;
    }
    return best;
}

int main(void) {
    static struct document old, new;
    struct edit script[2 * MAX_LINES];
    while (new.count < START_LINES)
        invent_line(new.lines[new.count++]);
    for (int version = 1; version <= VERSIONS; version++) {
        int tally[3] = {0, 0, 0}, typed = 0, written = 0;
        old = new;
        revise(&new);
        int size = diff(&old, &new, script);
        for (int i = 0; i < size; i++) {
            struct edit e = script[i];
            tally[e.action]++;
            if (e.action == REMOVE)
                continue;
            const char *line = (e.action == KEEP ? &old : &new)->lines[e.line];
            if (strcmp(line, new.lines[written++]) != 0)
                return 1;
            if (e.action == ADD)
                typed += novelty(script, i, &old, line);
        }
        if (written != new.count || tally[KEEP] + tally[REMOVE] != old.count)
            return 1;
        printf("version %d: =%d -%d +%d, %d characters typed\n", version, tally[KEEP],
               tally[REMOVE], tally[ADD], typed);
    }
    return edit_distance("kitten", "sitting") != 3;
}
