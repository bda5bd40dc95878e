#pragma once

/// What a config of the faulty kernel does wrong: its parameter `flaw`.
enum class Flaw { none, strays, spins, aborts_host, spoils_input, stalls_compiler };
