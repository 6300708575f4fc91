//! `INCREX`.

use crate::support::Pair;

#[test]
fn a_counter_keeps_to_its_bounds_and_its_first_deadline() {
    let pair = Pair::start();
    let mut client = pair.primary.client();
    for (call, expected) in [
        ("INCREX n UBOUND 0", "[0, 0]"),
        ("EXISTS n", "0"),
        ("INCREX n BYINT 3 UBOUND 4 EXAT 4000000000 ENX", "[3, 3]"),
        ("INCREX n BYINT 3 UBOUND 4 EX 5", "[3, 0]"),
        ("INCREX n BYINT 3 UBOUND 4 SATURATE EX 5 ENX", "[4, 1]"),
        ("EXPIRETIME n", "4000000000"),
        ("INCREX n BYINT 9223372036854775807 SATURATE PERSIST", "[9223372036854775807, 9223372036854775803]"),
        ("TTL n", "-1"),
        ("INCREX f BYFLOAT 0x1.8p1 UBOUND 2.25 SATURATE", "[2.25, 2.25]"),
        ("INCREX gone PXAT 1", "[1, 1]"),
        ("DBSIZE", "2"),
    ] {
        client.call(call).is(expected);
    }
    client.call("INCREX n UBOUND -5 SATURATE").fails_with("ERR applied increment would overflow");
    client.call("INCREX n LBOUND 2 UBOUND 1").fails_with("ERR LBOUND can't be greater");
    pair.assert_same_data();
}
