// The hash functions and the codec.
#include <rondo/wire/codec.hpp>
#include <rondo/wire/security/hmac.hpp>

#include "support/catch.hpp"

namespace test {

namespace wire = rondo::detail::wire;
using rondo::detail::hex;

TEST_CASE("SHA-256 and HMAC match the vectors of FIPS 180 and RFC 4231") {
  CHECK(hex(wire::sha256("")) == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  CHECK(hex(wire::sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq")) ==
        "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  CHECK(hex(wire::sha256("abc")) == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK(hex(wire::sha256(std::string(1'000'000, 'a'))) ==
        "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");

  const auto mac = [](const std::string& key, const std::string& data) { return hex(wire::hmac(key, data)); };
  const std::string long_key(131, '\xaa');
  CHECK(mac(std::string(20, '\x0b'), "Hi There") == "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7");
  CHECK(mac("Jefe", "what do ya want for nothing?") ==
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
  CHECK(mac(std::string(20, '\xaa'), std::string(50, '\xdd')) ==
        "773ea91e36800e46854db8ebd09181a72959098b3ef8c122d9635514ced565fe");
  CHECK(mac(rondo::detail::from_hex("0102030405060708090a0b0c0d0e0f10111213141516171819"), std::string(50, '\xcd')) ==
        "82558a389a443c0ea4cc819899f2083a85f0faa3e578f8077a2e3ff46729665b");
  CHECK(mac(std::string(20, '\x0c'), "Test With Truncation").substr(0, 32) == "a3b6167473100ee06e0c796c2955552b");
  CHECK(mac(long_key, "Test Using Larger Than Block-Size Key - Hash Key First") ==
        "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
  CHECK(mac(long_key,
            "This is a test using a larger than block-size key and a larger than block-size data. The key needs to be "
            "hashed before being used by the HMAC algorithm.") ==
        "9b09ffa71b942fcb27635fbcd5b0e944bfdc63644f0713938a7f51535c3a35e2");
}

TEST_CASE("the reader returns what was packed, and refuses every truncation and excess") {
  const std::string bytes = wire::pack(300, "text", ~std::uint64_t{0});
  const auto read = [](std::string_view packed) {
    wire::reader in{packed};
    return in.index(301) == 300 && in.view() == "text" && in.number() == ~std::uint64_t{0};
  };
  CHECK(read(bytes));
  for (std::size_t length = 0; length < bytes.size(); ++length)
    CHECK_THROWS_AS(read(bytes.substr(0, length)), rondo::error);
  CHECK_THROWS_AS(read(wire::pack(301)), rondo::error);
  CHECK_THROWS_AS(wire::reader{wire::pack(0)}.index(0), rondo::error);
  CHECK_THROWS_AS(wire::reader{wire::pack(1 << 30)}.strings(), rondo::error);
}

}  // namespace test
