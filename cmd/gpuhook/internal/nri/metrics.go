package nri

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gpuhook/gpuhook/hook"
)

// outcome is what the plugin did with a container.
type outcome string

const (
	untouched outcome = "untouched"
	// extras is the hook for headers or caches, without the driver.
	extras  outcome = "extras"
	granted outcome = "granted"
	// deferred is the hook without devices: it decides and adds them.
	deferred outcome = "deferred"
)

type metrics struct {
	registry         *prometheus.Registry
	starts, refusals *prometheus.CounterVec
	latency          prometheus.Histogram
	driverReady      prometheus.Gauge
}

func newMetrics(connected func() bool) *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		starts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gpuhook_nri_starts_total", Help: "Containers that the plugin let through, by what it did.",
		}, []string{"outcome"}),
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gpuhook_nri_refusals_total", Help: "Containers that the plugin refused, by cause.",
		}, []string{"cause"}),
		latency: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "gpuhook_nri_request_duration_seconds", Help: "Time taken to answer for a container.",
			Buckets: []float64{.00025, .0005, .001, .0025, .005, .01, .025, .1, .5, 1, 2},
		}),
		driverReady: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "gpuhook_nri_driver_ready", Help: "Whether the last look at the settings, the driver and its GPUs succeeded.",
		}),
	}
	m.registry.MustRegister(m.starts, m.refusals, m.latency, m.driverReady,
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector(),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "gpuhook_nri_connected", Help: "Whether containerd sends its containers to the plugin.",
		}, func() float64 { return number(connected()) }))
	// A series must exist at 0 for a rate to show its first event.
	for _, o := range []outcome{untouched, extras, granted, deferred} {
		m.starts.WithLabelValues(string(o))
	}
	for _, cause := range []string{"settings", "request", "driver", "device", "requirement", "other"} {
		m.refusals.WithLabelValues(cause)
	}
	return m
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func (m *metrics) observe(d decision, took time.Duration) {
	m.latency.Observe(took.Seconds())
	if d.err == nil {
		m.starts.WithLabelValues(string(d.outcome)).Inc()
		return
	}
	cause := "other"
	if refusal, ok := errors.AsType[*hook.Refusal](d.err); ok {
		cause = refusal.Cause
	}
	m.refusals.WithLabelValues(cause).Inc()
}

func (p *plugin) endpoints() http.Handler {
	mux := http.NewServeMux()
	// A compressor would cost more memory than the few kilobytes are worth.
	mux.Handle("GET /metrics", promhttp.HandlerFor(p.metrics.registry, promhttp.HandlerOpts{DisableCompression: true}))
	// The driver has no say here: a node without GPUs must not stall a rollout.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if !p.connected.Load() {
			http.Error(w, "not connected to NRI", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

// CheckHealth asks the plugin at address whether it is connected.
func CheckHealth(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/healthz", nil)
	if err != nil {
		return fmt.Errorf("check the plugin: %w", err)
	}
	// A transport of its own, since a pod's proxy settings must not apply.
	response, err := (&http.Client{Transport: &http.Transport{}, Timeout: 5 * time.Second}).Do(request)
	if err != nil {
		return fmt.Errorf("check the plugin: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 200)) // The status says enough.
		return fmt.Errorf("check the plugin at %s: %s: %q", address, response.Status, strings.TrimSpace(string(text)))
	}
	return nil
}
