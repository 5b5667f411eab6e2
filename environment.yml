# Everything that building pintpot needs. `make` installs it into .env/build.
name: pintpot
channels:
  - conda-forge
dependencies:
  - gxx >=14,<15
  - sysroot_linux-64 ==2.28
  - cmake >=4
  - ninja >=1.11
  - ccache >=4
  - pkg-config
  - libhwy >=1.3,<2
  - cli11 >=2.5,<3
  - nlohmann_json >=3.12,<4
  - indicators >=2.3,<3
  - libboost-headers >=1.91,<2
  - libcurl >=8.10,<9
  - openssl >=3,<4
  - pcre2 >=10.44,<11
  - libutf8proc >=2.9,<3
  - eigen >=3.4,<6
  - yaml-cpp-static >=0.8,<0.9
  - libduckdb >=1.4.3,<2
  - libjpeg-turbo >=3,<4
  - libpng >=1.6,<2
  - mpich >=5,<6
  - gtest >=1.15,<2
  - benchmark >=1.9,<2
