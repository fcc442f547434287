"""What a worker imports before it has limited its threads."""


def test_the_settings_and_the_users_code_are_known_without_numpy(scripts):
    program = "import sys, sbcray.usercode.local_code, sbcray.usercode.settings\n"
    loaded = scripts.run(program + "print(*sys.modules)").split()
    assert "sbcray.usercode.settings" in loaded
    assert "numpy" not in loaded
