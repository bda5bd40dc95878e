"""Tests of the plug-in against the SGLang that is on the path. See scripts/test_engines.sh."""

import os

os.environ.update(HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo")
