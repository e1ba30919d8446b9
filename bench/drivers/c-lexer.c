#include "driver.h"
#define STB_C_LEXER_IMPLEMENTATION
#include <stb/stb_c_lexer.h>

int main(void) {
    static const char *words[] = {"count ", "+= ", "(", ") ", "\"text\" ", "/* note */", ";\n", "while ", "<< "};
    static char source[40000], store[256];
    char *end = source;
    while (end < source + sizeof source - 16)
        end = stpcpy(end, words[next_random() % 9]);
    long sum = 0;
    for (int round = 0; round < 40; round++) {
        stb_lexer lexer;
        stb_c_lexer_init(&lexer, source, end, store, sizeof store);
        while (stb_c_lexer_get_token(&lexer))
            sum += lexer.token;
    }
    printf("%ld\n", sum);
}
