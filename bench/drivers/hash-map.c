#define STB_DS_IMPLEMENTATION
#include <stb/stb_ds.h>
#include "driver.h"

int main(void) {
    struct { unsigned key, value; } *map = NULL;
    for (int round = 0; round < 60000; round++) {
        unsigned key = next_random() % 4000, count = hmget(map, key);
        if (count == 3)
            (void)hmdel(map, key);
        else
            hmput(map, key, count + 1);
    }
    printf("%d\n", (int)hmlen(map));
}
