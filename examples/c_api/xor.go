// Builds a network of two layers through ngraph.h, and trains it to compute exclusive or.
//
//	cc -shared -fPIC $(ngraph flags) -o libngraph.so
//	CGO_CFLAGS=$(ngraph flags --header) CGO_LDFLAGS="-L$PWD -Wl,-rpath,$PWD -lngraph" go run xor.go
package main

// #include <ngraph.h>
// #include <stdlib.h>
import "C"

import (
	"fmt"
	"log"
	"math/rand"
	"runtime"
	"unsafe"
)

type value = *C.ngraph_value

var context *C.ngraph_context

func check(code C.int) {
	if code != C.NGRAPH_OK {
		log.Fatal(C.GoString(C.ngraph_last_error()))
	}
}

func axis(name string, length int) (result value) {
	check(C.ngraph_axis(context, C.CString(name), C.int64_t(length), &result))
	return
}

func list(items ...value) (result value) {
	check(C.ngraph_list(context, &items[0], C.int(len(items)), &result))
	return
}

func apply(function string, arguments ...value) (result value) {
	check(C.ngraph_apply(context, C.CString(function), &arguments[0], C.int(len(arguments)), &result))
	return
}

// tensor returns zeros in C's memory, which Go never moves, and a slice of them.
func tensor(shape ...int) (C.ngraph_tensor, []float32) {
	result := C.ngraph_tensor{dtype: C.NGRAPH_F32, rank: C.int32_t(len(shape))}
	count := 1
	for i, length := range shape {
		result.shape[i] = C.int64_t(length)
		count *= length
	}
	result.data, result.bytes = C.calloc(C.size_t(count), 4), C.size_t(4*count)
	return result, unsafe.Slice((*float32)(result.data), count)
}

func variable(axes value, shape ...int) (result value) {
	initial, numbers := tensor(shape...)
	for i := range numbers {
		numbers[i] = float32(rand.NormFloat64() / 2)
	}
	check(C.ngraph_variable(context, nil, axes, &initial, &result))
	return
}

func main() {
	runtime.LockOSThread() // The last error belongs to a thread.
	check(C.ngraph_create(C.CString("cpu"), 0, &context))

	N, F, H := axis("N", C.NGRAPH_DYNAMIC), axis("F", 2), axis("H", 16)
	var x, y, rate value
	check(C.ngraph_placeholder(context, nil, list(N, F), C.NGRAPH_F32, &x))
	check(C.ngraph_placeholder(context, nil, N, C.NGRAPH_F32, &y))
	check(C.ngraph_real(context, 0.05, &rate))
	w1, b1, w2 := variable(list(F, H), 2, 16), variable(H, 16), variable(H, 16)
	guess := apply("dot", apply("tanh", apply("add", apply("dot", x, w1), b1)), w2)
	loss := apply("mean", apply("square", apply("subtract", guess, y)), N)
	var updates []value
	for _, w := range []value{w1, b1, w2} {
		change := apply("multiply", rate, apply("deriv", loss, w))
		updates = append(updates, apply("assign", w, apply("subtract", w, change)))
	}
	var step *C.ngraph_function
	check(C.ngraph_compile(context, list(guess, apply("doall", list(updates...))), list(x, y), &step))

	pairs, bits := tensor(4, 2)
	targets, wanted := tensor(4)
	output, guesses := tensor(4)
	copy(bits, []float32{0, 0, 0, 1, 1, 0, 1, 1})
	copy(wanted, []float32{0, 1, 1, 0})
	inputs := []C.ngraph_tensor{pairs, targets}
	for i := 0; i < 3000; i++ {
		check(C.ngraph_call(step, &inputs[0], 2, &output, 1))
	}
	fmt.Printf("%.2f\n", guesses)
	check(C.ngraph_destroy(context))
}
