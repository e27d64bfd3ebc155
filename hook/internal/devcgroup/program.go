package devcgroup

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// instruction is struct bpf_insn on a little-endian machine.
type instruction struct {
	op        uint8
	registers uint8 // the source in the high half, the destination in the low
	offset    int16
	constant  int32
}

func (in instruction) dst() uint8 { return in.registers & 0xf }
func (in instruction) src() uint8 { return in.registers >> 4 }

// program is a device filter's code. It gets the address of a request in r1,
// and allows it by returning 1 in r0.
type program []instruction

// The words of a request, struct bpf_cgroup_dev_ctx.
const (
	requestKindAt  = 0 // the access in the high half, the device's type in the low
	requestMajorAt = 4
	requestMinorAt = 8

	readWrite = (unix.BPF_DEVCG_ACC_READ | unix.BPF_DEVCG_ACC_WRITE) << 16
)

const (
	opLoadWord  = unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W
	opAnd32     = unix.BPF_ALU | unix.BPF_AND
	opMove      = unix.BPF_ALU64 | unix.BPF_MOV
	opJumpIfNot = unix.BPF_JMP | unix.BPF_JNE
	opExit      = unix.BPF_JMP | unix.BPF_EXIT

	// blindingRegister is private to the kernel, which uses it to obscure
	// constants under net.core.bpf_jit_harden. It shows in the code read back.
	blindingRegister = 11
)

// allowing returns a program that allows reading and writing devices, and
// leaves every other request to p.
func (p program) allowing(devices []Device) (program, error) {
	p, err := p.loadable()
	if err != nil {
		return nil, err
	}
	const r0, r1, r2, r3, r4 = 0, 1, 2, 3, 4
	out := program{
		{opLoadWord, r1<<4 | r2, requestKindAt, 0},
		{opLoadWord, r1<<4 | r3, requestMajorAt, 0},
		{opLoadWord, r1<<4 | r4, requestMinorAt, 0},
		{opAnd32, r2, 0, ^readWrite},
	}
	for _, d := range devices {
		out = append(out,
			instruction{opJumpIfNot, r2, 4, unix.BPF_DEVCG_DEV_CHAR},
			instruction{opJumpIfNot, r3, 3, int32(d.Major)},
			instruction{opJumpIfNot, r4, 2, int32(d.Minor)},
			instruction{opMove, r0, 0, 1},
			instruction{op: opExit},
		)
		// Without a fresh load the verifier can tell that a later test never
		// passes, and before Linux 5.1 it marks such code in a way that it
		// refuses to load again.
		out = append(out, out[:4]...)
	}
	return append(out[:len(out)-4], p...), nil
}

// loadable returns p with a spare register in place of blindingRegister.
func (p program) loadable() (program, error) {
	uses := func(register uint8) bool {
		return slices.ContainsFunc(p, func(in instruction) bool { return in.dst() == register || in.src() == register })
	}
	if !uses(blindingRegister) {
		return p, nil
	}
	const spare = 9
	if uses(spare) {
		return nil, errors.New("copy device filter: net.core.bpf_jit_harden has obscured it")
	}
	p = slices.Clone(p)
	for i, in := range p {
		if in.dst() == blindingRegister {
			p[i].registers = p[i].registers&0xf0 | spare
		}
		if in.src() == blindingRegister {
			p[i].registers = p[i].registers&0x0f | spare<<4
		}
	}
	return p, nil
}

// denied returns those of devices that p does not allow to be read and written.
func (p program) denied(devices []Device) ([]Device, error) {
	var denied []Device
	for _, d := range devices {
		allowed, err := p.run([3]uint32{readWrite | unix.BPF_DEVCG_DEV_CHAR, d.Major, d.Minor})
		if err != nil {
			return nil, err
		}
		if !allowed {
			denied = append(denied, d)
		}
	}
	return denied, nil
}

// run interprets p, since the kernel cannot test this type of program. It knows
// the instructions that runc, crun and systemd use, and fails on any other.
func (p program) run(request [3]uint32) (allowed bool, err error) {
	const requestAddress = 1 << 40
	r := [16]uint64{1: requestAddress}
	for pc := 0; pc < len(p); pc++ {
		in := p[pc]
		dst, operand := &r[in.dst()], uint64(int64(in.constant))
		if in.op&unix.BPF_X != 0 {
			operand = r[in.src()]
		}
		known := false
		switch class, code := in.op&0x07, in.op&0xf0; {
		case in.op == opExit:
			return r[0]&1 != 0, nil
		case in.op == opLoadWord:
			at := r[in.src()] + uint64(in.offset) - requestAddress
			if known = at%4 == 0 && at/4 < uint64(len(request)); known {
				*dst = uint64(request[at/4])
			}
		case class == unix.BPF_ALU64 && in.offset == 0:
			*dst, known = compute(code, *dst, operand)
		case class == unix.BPF_ALU && in.offset == 0:
			var result uint32
			result, known = compute(code, uint32(*dst), uint32(operand))
			*dst = uint64(result)
		case (class == unix.BPF_JMP || class == unix.BPF_JMP32 && code != unix.BPF_JA) && in.offset >= 0:
			equal := *dst == operand || class == unix.BPF_JMP32 && uint32(*dst) == uint32(operand)
			known = code == unix.BPF_JA || code == unix.BPF_JEQ || code == unix.BPF_JNE
			if code == unix.BPF_JA || equal == (code == unix.BPF_JEQ) {
				pc += int(in.offset)
			}
		}
		if !known {
			return false, fmt.Errorf("run device filter: unexpected instruction %#02x", in.op)
		}
	}
	return false, errors.New("run device filter: it has no end")
}

func compute[T uint32 | uint64](code uint8, a, b T) (result T, known bool) {
	switch code {
	case unix.BPF_MOV:
		return b, true
	case unix.BPF_AND:
		return a & b, true
	case unix.BPF_XOR:
		return a ^ b, true
	case unix.BPF_RSH:
		return a >> b, true
	}
	return 0, false
}
