.PHONY: test-install

test-install:
	PYTHON="$(PYTHON)" tools/check_install.sh
