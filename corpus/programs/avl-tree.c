/* Keeps a changing set of keys in an AVL tree with subtree sizes, answers rank queries and checks
 * the tree's invariants along the way. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define OPERATIONS 18000
#define KEY_RANGE 4096

typedef struct node {
    struct node *child[2];
    int key;
    int size;
    signed char height;
} node;

static long rotations;

static int height(const node *n) {
    return n ? n->height : 0;
}

static int size(const node *n) {
    return n ? n->size : 0;
}

static node *refresh(node *n) {
    int left = height(n->child[0]), right = height(n->child[1]);
    n->height = (signed char)(1 + (left > right ? left : right));
    n->size = 1 + size(n->child[0]) + size(n->child[1]);
    return n;
}

/* Lifts the child on the given side above its parent. */
static node *lift(node *n, int side) {
    node *up = n->child[side];
    n->child[side] = up->child[!side];
    up->child[!side] = refresh(n);
    rotations++;
    return refresh(up);
}

static node *balance(node *n) {
    int lean = height(n->child[1]) - height(n->child[0]);
    if (abs(lean) < 2)
        return refresh(n);
    int side = lean > 0;
    node *heavy = n->child[side];
    if (height(heavy->child[!side]) > height(heavy->child[side]))
        n->child[side] = lift(heavy, !side);
    return lift(n, side);
}

static node *insert(node *n, int key) {
    if (!n) {
        n = malloc(sizeof *n);
        if (!n)
            exit(2);
        *n = (node){.key = key, .size = 1, .height = 1};
        return n;
    }
    if (key == n->key)
        return n;
    int side = key > n->key;
    n->child[side] = insert(n->child[side], key);
    return balance(n);
}

static node *detach_least(node *n, node **least) {
    if (!n->child[0]) {
        *least = n;
        return n->child[1];
    }
    n->child[0] = detach_least(n->child[0], least);
    return balance(n);
}

static node *erase(node *n, int key) {
    if (!n)
        return NULL;
    if (key != n->key) {
        int side = key > n->key;
        n->child[side] = erase(n->child[side], key);
        return balance(n);
    }
    node *left = n->child[0], *right = n->child[1], *heir;
    free(n);
    if (!right)
        return left;
    right = detach_least(right, &heir);
    heir->child[0] = left;
    heir->child[1] = right;
    return balance(heir);
}

static int count_below(const node *n, int key, int so_far) {
    if (!n)
        return so_far;
    if (key <= n->key)
        return count_below(n->child[0], key, so_far);
    return count_below(n->child[1], key, so_far + size(n->child[0]) + 1);
}

static int key_of_rank(const node *n, int rank) {
    int before = size(n->child[0]);
    if (rank == before)
        return n->key;
    if (rank < before)
        return key_of_rank(n->child[0], rank);
    return key_of_rank(n->child[1], rank - before - 1);
}

static bool valid(const node *n, int low, int high, const bool *present) {
    if (!n)
        return true;
    const node *left = n->child[0], *right = n->child[1];
    return n->key >= low && n->key < high && present[n->key] &&
           abs(height(left) - height(right)) <= 1 && n->size == size(left) + size(right) + 1 &&
           valid(left, low, n->key, present) && valid(right, n->key + 1, high, present);
}

static void destroy(node *n) {
    if (!n)
        return;
    node *right = n->child[1];
    destroy(n->child[0]);
    free(n);
    destroy(right);
}

int main(void) {
    static bool present[KEY_RANGE];
    node *root = NULL;
    uint32_t seed = 1962, digest = 0;
    int members = 0;
    for (int i = 1; i <= OPERATIONS; i++) {
        seed = seed * 2891336453u + 97;
        int key = (int)(seed >> 20) % KEY_RANGE, action = (int)(seed >> 12 & 7);
        if (action < 4) {
            root = insert(root, key);
            members += !present[key];
            present[key] = true;
        } else if (action < 7) {
            root = erase(root, key);
            members -= present[key];
            present[key] = false;
        } else {
            int rank = count_below(root, key, 0);
            if (rank < members && (key_of_rank(root, rank) == key) != present[key])
                return 1;
            digest = digest * 257 + (uint32_t)rank;
        }
        if (i % 1000 == 0 && (size(root) != members || !valid(root, 0, KEY_RANGE, present)))
            return 1;
    }
    printf("%d keys, height %d, median %d\n", size(root), height(root),
           key_of_rank(root, members / 2));
    printf("%ld rotations, rank digest %08x\n", rotations, digest);
    destroy(root);
    return 0;
}
