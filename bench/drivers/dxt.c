#include "driver.h"
#define STB_DXT_STATIC
#define STB_DXT_IMPLEMENTATION
#include <stb/stb_dxt.h>

int main(void) {
    unsigned char *picture = make_picture(128, 4), block[16];
    unsigned sum = 0;
    for (int at = 0; at < 8000; at++) {
        stb_compress_dxt_block(block, picture + at * 8, 1, STB_DXT_HIGHQUAL);
        sum = checksum(sum, block, sizeof block);
    }
    printf("%u\n", sum);
}
