#define STB_SPRINTF_STATIC
#define STB_SPRINTF_IMPLEMENTATION
#include <stb/stb_sprintf.h>
#include "driver.h"

int main(void) {
    char line[200];
    unsigned sum = 0;
    for (int round = 0; round < 20000; round++) {
        unsigned number = next_random();
        sum = checksum(sum, line, stbsp_sprintf(line, "%8d %x %s %.3f", round, number, "text", number / 7.0));
    }
    printf("%u\n", sum);
}
