"""What `meshctl proxy init` accepts. Every run here is a dry run: the rules meet a kernel in tests/e2e."""

import pytest

from meshctl.cli import main

VALID = ["--pod", "a", "--namespace", "b", "--ip", "10.0.0.1", "--xds-address", "cp:15010", "--bootstrap", "e.json"]


@pytest.fixture
def dry_run(capsys):
    def run(*flags):
        try:
            status = main(["proxy", "init", "--dry-run", *VALID, *flags])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--exclude-outbound-cidrs", "10.0.0.0/8\n-F OUTPUT"),
        ("--exclude-outbound-cidrs", "fe80::%x\n-F OUTPUT\n/64"),
        ("--exclude-outbound-cidrs", "example.com"),
        ("--exclude-outbound-cidrs", "10.0.0.0/33"),
        ("--exclude-inbound-ports", "80 -j ACCEPT"),
        ("--exclude-inbound-ports", "0"),
        ("--exclude-outbound-ports", "80,65536"),
        ("--exclude-outbound-ports", "٨٠"),
        ("--proxy-uid", "root"),
        ("--proxy-gid", "4294967295"),
        ("--proxy-mark", "0"),
        ("--proxy-mark", "0x80000000"),
        ("--proxy-mark", "1/1"),
        ("--ip", "fe80::1%eth0"),
        ("--ip", "0.0.0.0"),
        ("--ip", "::ffff:10.0.0.1"),
        ("--ip", "10.0.0"),
        ("--pod", "a~b"),
        ("--pod", "a\n"),
        ("--pod", "a" * 254),
        ("--namespace", "a.b"),
        ("--namespace", ""),
        ("--label", "app"),
        ("--label", "=x"),
        ("--label", "app=a b"),
        ("--xds-address", "cp"),
        ("--xds-address", "c p:15010"),
        ("--xds-address", "10.0.0.256:15010"),
        ("--xds-address", "0.0.0.0:15010"),
    ],
)
def test_bad_input_is_one_line_that_names_the_flag(dry_run, flag, text):
    status, out, err = dry_run(flag, text)
    assert (status, out) == (2, "")
    assert err.startswith("error: argument ") and flag in err and err.count("\n") == 1


@pytest.mark.parametrize(
    "flags", [("--gateway", "--exclude-inbound-ports=22"), ("--proxy-mark=1", "--proxy-uid=0")], ids=" ".join
)
def test_a_flag_that_would_have_no_effect_is_refused(dry_run, flags):
    status, _, err = dry_run(*flags)
    assert status == 1
    assert f"does not go with {flags[0].partition('=')[0]}" in err


def test_lists_are_merged_and_put_in_one_order(dry_run):
    one = dry_run("--exclude-outbound-ports=443, 22,", "--exclude-outbound-cidrs=10.1.2.3/8,192.0.2.1")
    other = dry_run(
        *("--exclude-outbound-ports=22,22", "--exclude-outbound-ports=443", "--exclude-inbound-ports="),
        *("--exclude-outbound-cidrs=192.0.2.1/32", "--exclude-outbound-cidrs=10.0.0.0/8"),
    )
    assert one == other
    assert "--dport 443 -j RETURN" in one[1] and "-d 10.0.0.0/8 -j RETURN" in one[1]


def test_ipv6_is_captured_only_with_an_ipv6_address(dry_run):
    exclusions = "--exclude-outbound-cidrs=10.0.0.0/8,fd00:1::/32"
    assert "ip6tables" not in dry_run(exclusions)[1]
    ipv4, ipv6 = dry_run(exclusions, "--ip=fd00::1")[1].split("ip6tables-restore")
    assert "10.0.0.0/8" in ipv4 and "fd00:1::/32" not in ipv4
    assert "fd00:1::/32" in ipv6 and "10.0.0.0/8" not in ipv6


def test_a_mark_replaces_the_owner_match(dry_run):
    by_owner, by_mark = dry_run("--proxy-uid=0")[1], dry_run("--proxy-mark=16")[1]
    assert "--uid-owner 0 " in by_owner and "--gid-owner 1337 " in by_owner and "--mark" not in by_owner
    assert "--mark 0x10 " in by_mark and "owner" not in by_mark
