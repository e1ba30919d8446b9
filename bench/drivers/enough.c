#define main count_codes
#include "/usr/share/doc/zlib1g-dev/examples/enough.c"
#undef main

int main(void) { return count_codes(4, (char *[]){"enough", "60", "7", "13", NULL}); }
