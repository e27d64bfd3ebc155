package host

import (
	"errors"

	"github.com/gpuhook/gpuhook/hook/internal/driver"
	"github.com/gpuhook/gpuhook/hook/internal/model"
	"github.com/gpuhook/gpuhook/nvml"
)

// Search returns where to look for the driver. A dry run does not write the discovery cache.
func (h *Host) Search(dryRun bool) driver.Host {
	s := &h.Settings.Driver
	search := driver.Host{
		Root: s.Root, DevRoot: s.DeviceRoot, LibraryDirs: s.LibraryDirs, Extra: s.Extra,
		MayChange: s.LoadModules && !h.Rootless, KeepIMEXChannels: !s.CreateIMEXChannels, Cache: h.discovery,
	}
	search.Cache.ReadOnly = search.Cache.ReadOnly || dryRun
	return search
}

// Absent tells the error of a host without GPUs from that of one whose driver is broken.
func Absent(err error) bool {
	return errors.Is(err, driver.ErrAbsent) || errors.Is(err, model.ErrNoGPU) || errors.Is(err, nvml.ErrNoLibrary) || errors.Is(err, nvml.ErrNotLoaded)
}

// askNVML passes the driver's probe to ask.
func (h *Host) askNVML(d *driver.Driver, ask func(nvml.Probe) (*nvml.Inventory, error)) (*nvml.Inventory, error) {
	// A Jetson without NVML has one GPU.
	if d.NVML == "" {
		return &nvml.Inventory{GPUs: []nvml.GPU{{Minor: -1, Name: "Tegra integrated GPU"}}}, nil
	}
	program, err := h.Program("gpuhook-nvml")
	if err != nil {
		return nil, err
	}
	return ask(nvml.Probe{Program: program, Library: d.NVML, Timeout: h.Settings.NVML.Timeout.Duration})
}

// Inventory asks NVML afresh.
func (h *Host) Inventory() (*driver.Driver, *nvml.Inventory, error) {
	if h.SettingsError != nil {
		return nil, nil, h.SettingsError
	}
	d, err := h.Search(true).Find()
	if err != nil {
		return nil, nil, err
	}
	inventory, err := h.askNVML(d, nvml.Probe.Run)
	return d, inventory, err
}

// Warm renews the discovery cache once three quarters of its time have passed.
func (h *Host) Warm() error {
	if h.SettingsError != nil || h.discovery.TTL <= 0 {
		return h.SettingsError
	}
	search := h.Search(false)
	search.Cache.TTL -= search.Cache.TTL / 4
	d, err := search.Find()
	if err == nil {
		_, err = h.askNVML(d, func(probe nvml.Probe) (*nvml.Inventory, error) { return probe.Recall(search.Cache, nil) })
	}
	return err
}
