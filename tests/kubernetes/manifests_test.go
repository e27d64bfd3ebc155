package kubernetes

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/gpuhook/gpuhook/tests/assets"
	"github.com/gpuhook/gpuhook/tests/simtest"
)

type manifests struct {
	namespace    corev1.Namespace
	quota        corev1.ResourceQuota
	settings     corev1.ConfigMap
	daemonSet    appsv1.DaemonSet
	runtimeClass nodev1.RuntimeClass
}

// build runs kustomize, and decodes as the API server does when it is strict:
// unknown, repeated and wrongly capitalized fields are errors.
func build(t *testing.T) *manifests {
	t.Helper()
	tool, err := assets.Kustomize.Dir()
	simtest.Check(t, err)
	out, err := exec.Command(filepath.Join(tool, "bin/kustomize"), "build", packagingFile(t, "")).CombinedOutput()
	if err != nil {
		t.Fatalf("kustomize: %v: %s", err, out)
	}
	m := &manifests{}
	expected := map[metav1.TypeMeta]any{
		{APIVersion: "v1", Kind: "Namespace"}:                &m.namespace,
		{APIVersion: "v1", Kind: "ResourceQuota"}:            &m.quota,
		{APIVersion: "v1", Kind: "ConfigMap"}:                &m.settings,
		{APIVersion: "apps/v1", Kind: "DaemonSet"}:           &m.daemonSet,
		{APIVersion: "node.k8s.io/v1", Kind: "RuntimeClass"}: &m.runtimeClass,
	}
	for document := range strings.SplitSeq(string(out), "\n---\n") {
		var kind metav1.TypeMeta
		simtest.Check(t, yaml.Unmarshal([]byte(document), &kind))
		if expected[kind] == nil {
			t.Fatalf("unexpected object:\n%s", document)
		}
		data, err := yaml.YAMLToJSONStrict([]byte(document))
		simtest.Check(t, err)
		if problems, err := strictjson.UnmarshalStrict(data, expected[kind]); err != nil || len(problems) > 0 {
			t.Fatalf("decode %s: %v %v", kind.Kind, err, problems)
		}
		delete(expected, kind)
	}
	if len(expected) > 0 {
		t.Fatalf("missing objects: %v", expected)
	}
	return m
}

// What a pod needs in order to run is tested by running it.
func TestManifests(t *testing.T) {
	t.Parallel()
	m := build(t)
	set := m.daemonSet.Spec
	selector, err := metav1.LabelSelectorAsSelector(set.Selector)
	simtest.Check(t, err)
	update := set.UpdateStrategy.RollingUpdate
	quoted := m.quota.Spec.ScopeSelector.MatchExpressions[0].Values
	for claim, holds := range map[string]bool{
		"the selector matches the pods":        !selector.Empty() && selector.Matches(labels.Set(set.Template.Labels)),
		"all is in one namespace":              m.daemonSet.Namespace == m.namespace.Name && m.settings.Namespace == m.namespace.Name,
		"a quota admits the pods' priority":    m.quota.Namespace == m.namespace.Name && slices.Contains(quoted, set.Template.Spec.PriorityClassName),
		"the RuntimeClass is in none":          m.runtimeClass.Namespace == "",
		"new settings start a rollout":         strings.HasPrefix(m.settings.Name, "gpuhook-settings-"),
		"a new pod is ready before one goes":   update.MaxUnavailable.String() == "0" && update.MaxSurge.String() != "0",
		"two pods on a node have a port each":  !set.Template.Spec.HostNetwork,
		"the pods get no token for the server": !*set.Template.Spec.AutomountServiceAccountToken,
	} {
		if !holds {
			t.Errorf("not true: %s", claim)
		}
	}
}
