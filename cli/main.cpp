#include <iostream>

#include "pintpot/version.h"

int main() { std::cout << "pintpot " << pintpot::version() << '\n'; }
