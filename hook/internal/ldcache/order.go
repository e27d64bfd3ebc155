package ldcache

import "debug/elf"

// The kind of library in the low byte of an entry's flags, and its ABI above.
const (
	flagELF   = 0x0001
	flagLibc6 = 0x0003

	flagsI386    = flagLibc6
	flagsAMD64   = flagLibc6 | 0x0300
	flagsPPC64   = flagLibc6 | 0x0500
	flagsARMHard = flagLibc6 | 0x0900
	flagsARM64   = flagLibc6 | 0x0a00
)

// Flags returns the flags that the loader of an architecture looks for in an
// entry. 32-bit ARM is taken to be hard-float, and 64-bit PowerPC little-endian.
func Flags(machine elf.Machine) (flags int32, known bool) {
	flags, known = map[elf.Machine]int32{
		elf.EM_X86_64: flagsAMD64, elf.EM_386: flagsI386, elf.EM_AARCH64: flagsARM64, elf.EM_ARM: flagsARMHard, elf.EM_PPC64: flagsPPC64,
	}[machine]
	return flags, known
}

// accepts reports whether the loader that looks for want takes an entry with
// the flags have. The 32-bit loaders also take libraries with no ABI mark.
func accepts(want, have int32) bool {
	return have == want ||
		want == flagsI386 && have == flagELF ||
		want == flagsARMHard && have == flagLibc6
}

// compare orders two names as the loader of the architecture given by flags
// does. Runs of digits compare as numbers, and after any other character. A
// table descends in this order.
func compare(a, b []byte, flags int32) int {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case isDigit(a[0]) && isDigit(b[0]):
			var x, y int32
			x, a = number(a)
			y, b = number(b)
			if x != y {
				return int(x - y)
			}
		case isDigit(a[0]):
			return 1
		case isDigit(b[0]):
			return -1
		case a[0] != b[0]:
			return char(a, flags) - char(b, flags)
		default:
			a, b = a[1:], b[1:]
		}
	}
	return char(a, flags) - char(b, flags)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// number splits off the leading digits. It overflows as glibc's int does.
func number(s []byte) (n int32, rest []byte) {
	for ; len(s) > 0 && isDigit(s[0]); s = s[1:] {
		n = n*10 + int32(s[0]-'0')
	}
	return n, s
}

// char returns the first character of a C string, which is signed only on x86.
func char(s []byte, flags int32) int {
	switch {
	case len(s) == 0:
		return 0
	case flags == flagsAMD64 || flags == flagsI386:
		return int(int8(s[0]))
	}
	return int(s[0])
}
