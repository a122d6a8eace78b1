package nightly

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"census/harness/dev/halogentest"
	"census/harness/dev/standin"
	"census/harness/dev/testhost"
)

// yearly does not come during a test, save at New Year's midnight.
const yearly = "yearly"

var timerName = regexp.MustCompile(`census-\S+-[0-9a-f]{8}`)

// install returns the name of the units and what census printed.
func (n *night) install(args ...string) (name, said string) {
	n.t.Helper()
	said = n.census(append([]string{"timer", "install", "--on", yearly}, args...)...).Exits(0).Stdout
	return timerName.FindString(said), said
}

func (n *night) status(args ...string) string {
	return n.census(append([]string{"timer", "status"}, args...)...).Exits(0).Stdout
}

func (n *night) awaitVerdict(verdict string) {
	n.t.Helper()
	if !eventually(func() bool {
		return regexp.MustCompile(`(?s)next run .*last verdict +` + verdict).MatchString(n.status())
	}) {
		n.t.Fatalf("the verdict is not %s:\n%s", verdict, n.status())
	}
}

func TestTimerRunsWithAwkwardPathsAndSecrets(t *testing.T) {
	onBothPodmans(t, func(t *testing.T, n *night) {
		const secret = "s3cret \"$HOME\" `id` \\n %h 'é'\nsecond line"
		const folder = `100% of $HOME; "é" [a]\ %n`
		n.boot().Configure(stopServe + "gates: {ppl: {max: 9}}\n" +
			`on_finish: printf '%s|%s|%s' "$WEBHOOK" "$NOTIFY_SOCKET" "$(printenv UNNAMED)" > hook.txt`)
		n.Write("bin 50% $x/keep", "")
		n.Run("sh", "-ec", `ln -s "$1" "$2/census"; ln -s . "$3"`, "sh", testhost.Census(t), "bin 50% $x",
			folder).Exits(0)
		n.Env = append(n.Env, "WEBHOOK="+secret, "UNNAMED=left behind", "XDG_CONFIG_HOME="+n.Path("settings 5% [x]"))
		timer := func(args ...string) string {
			return n.Run(n.Path("bin 50% $x", "census"),
				append([]string{"timer", "-c", filepath.Join(folder, "census.yaml")}, args...)...).Exits(0).Stdout
		}

		printed := timer("install", "--print", "--on", yearly, "ref")
		assert.NotContains(t, n.Systemctl("list-unit-files"), "census-")
		name := timerName.FindString(timer("install", "--on", yearly, "ref"))
		assert.Contains(t, timer("status"), "last verdict  none")
		for _, unit := range []string{name + ".service", name + ".timer"} {
			path := n.property(unit, "FragmentPath")
			assert.Contains(t, printed, n.Run("cat", path).Exits(0).Stdout)
			verify := n.Run("systemd-analyze", n.Scope(), "verify", "--recursive-errors=no", path).Exits(0)
			assert.Empty(t, verify.Stdout+verify.Stderr)
		}
		assert.NotContains(t, printed+n.Systemctl("show", name+".service"), "s3cret")
		assert.Equal(t, "600\n",
			n.Run("sh", "-c", `grep -rlZ s3cret /etc/systemd/system "$XDG_CONFIG_HOME" | xargs -0 stat -c %a`).Stdout)

		// Installing again changes the calendar, and now the timer itself starts the run.
		timer("install", "--on", "*:*:0/2", "ref")
		n.await("the timer's run", func() bool { return strings.Contains(timer("status"), "last verdict  pass") })
		timer("install", "--on", yearly, "ref")
		n.await("the run's end", func() bool { return strings.Contains(timer("status"), "-01-01 00:00") })
		assert.Equal(t, secret+"||", n.read("hook.txt"))
		assert.Len(t, n.serveChanges(), 2)

		timer("remove")
		assert.NotContains(t, n.Systemctl("list-unit-files")+n.Systemctl("list-units", "--all"), name)
		assert.Empty(t,
			n.Run("find", "/etc/systemd", "/var/lib/systemd", filepath.Dir(n.Dir), "-name", "*"+name+"*").Stdout)
		n.assertClean()
	})
}

func TestTimerCleansUpAfterAKilledRun(t *testing.T) {
	onBothPodmans(t, func(t *testing.T, n *night) {
		n.boot().Configure(stopServe + "textfile: census.prom\non_finish: cat >> hook.json")
		n.Behave(reference, forever)
		name, _ := n.install("ref")
		startRun := func() {
			n.Systemctl("start", "--no-block", name)
			n.awaitContainer()
			assert.Regexp(t, `running +since .*: ref base`, n.status())
			assert.False(t, n.serving())
		}

		for i, whom := range []string{"main", "all"} {
			startRun()
			n.Systemctl("kill", "--signal=KILL", "--kill-who="+whom, name)
			n.await("the unit's end", func() bool { return n.property(name, "ActiveState") == "failed" })
			n.assertClean()
			assert.Regexp(t, `last start .* left no record \(killed\)`, n.status())
			assert.Equal(t, i+1, strings.Count(n.read("hook.json"), "killed by SIGKILL"))
			assert.Regexp(t, `(?m)^census_run_verdict\{.*verdict="error"\} 1$`, n.read("census.prom"))
		}

		startRun()
		require.NoError(t, os.Remove(n.Path("census.yaml")))
		n.census("timer", "remove").Exits(0)
		n.assertClean()
		assert.Equal(t, 3, strings.Count(n.read("hook.json"), `"verdict"`), "the hook hears of each run once")
	})
}

func TestTimerIsCheckedForItsOwnStages(t *testing.T) {
	n := newNight(t, testhost.Rootless).boot()
	const noCorpusOrGPU = "engine: halogen\ngpu: rocm\nimage: %s\nreference: base\ncheckpoints: {base: %s}\n"
	config := fmt.Sprintf(noCorpusOrGPU, n.Image, halogentest.Model(reference))
	n.Write("census.yaml", config)
	n.census("doctor").Exits(2)
	name, _ := n.install("verify")
	n.Systemctl("start", name)

	n.Write("census.yaml", "not: [yaml")
	n.Run("systemctl", n.Scope(), "start", name).Exits(1)
	n.Write("census.yaml", config)
	assert.Contains(t, n.status(), "left no record", "and the config has no fault now")
}

func TestTimerCatchesUpOnAMissedNight(t *testing.T) {
	n := newNight(t, testhost.Rootless).boot()
	n.Behave(reference, standin.Behaviour{Fault: standin.NaN})
	name, _ := n.install("ref")
	missANight := func() {
		n.Systemctl("stop", name+".timer")
		assert.Contains(t, n.status(), "the timer is stopped")
		n.Run("sh", "-c", `touch --date="2 years ago" "$HOME"/.local/share/systemd/timers/stamp-*`).Exits(0)
	}
	missANight()
	n.install("ref")
	assert.Regexp(t, `next run .* from now\)\nlast verdict  none`, n.status(), "installing never starts a run")

	missANight()
	n.Systemctl("start", name+".timer")
	n.awaitVerdict("fail")
	assert.Equal(t, "1", n.property(name, "ExecMainStatus"))
}

func TestStatusSaysWhyANightFailed(t *testing.T) {
	n := newNight(t, testhost.Rootless).boot()
	n.Behave(reference, standin.Behaviour{Fault: standin.OutOfMemory})
	name, _ := n.install("ref")
	n.Run("systemctl", n.Scope(), "start", name).Exits(1)
	why := regexp.MustCompile(`(?s)ERROR base \(ref\): .*memory.*next: .*\nlog +(\S+)\n`).FindStringSubmatch(n.status())
	require.NotNil(t, why, n.status())
	assert.Contains(t, n.Run("cat", why[1]).Stdout, "dmalloc: FAILED")
	assert.Contains(t, n.census("history").Exits(0).Stdout, "problem: GPU memory ran out")

	require.NoError(t, os.Rename(n.Path("models"), n.Path("unmounted")))
	n.Run("systemctl", n.Scope(), "start", name).Exits(1)
	status := n.census("timer", "status").Exits(2)
	assert.Regexp(t, `was missing\)\nlast verdict  error before that start`, status.Stdout)
	assert.Contains(t, status.Stderr, "base.hgn")
}

func TestTimersStandSideBySide(t *testing.T) {
	n := newNight(t, testhost.Rootless).boot()
	n.Write("weekly.yaml", n.read("census.yaml"))
	first, said := n.install()
	assert.Contains(t, said, "sudo loginctl enable-linger "+testhost.User)
	n.root.Run("install", "-D", "/dev/null", "/var/lib/systemd/linger/"+testhost.User).Exits(0)
	second, said := n.install("-c", "weekly.yaml")
	assert.NotContains(t, said, "linger")
	assert.NotEqual(t, first, second)

	n.run(0, "ref")
	assert.Contains(t, n.status(), "last verdict  not judged")
	assert.Contains(t, n.status("-c", "weekly.yaml"), "last verdict  none")
	n.census("timer", "remove").Exits(0)
	assert.Contains(t, n.census("timer", "status").Exits(3).Stderr, n.Path("weekly.yaml"))
	assert.Equal(t, "active", n.property(second+".timer", "ActiveState"))
}

func TestBadTimersAreRefused(t *testing.T) {
	n := newNight(t, testhost.Rootless).boot()
	n.Write("new\nline.yaml", n.read("census.yaml"))
	for said, args := range map[string][]string{
		"write a time such as": {"--on", "teatime"},
		"never comes again":    {"--on", "2001-01-01"},
		"control characters":   {"-c", "new\nline.yaml"},
		"unknown stage":        {"everything"},
		"there is no absent":   {"-c", "absent.yaml"},
		"not both":             {"--user", "--system"},
	} {
		assert.Contains(t, n.census(append([]string{"timer", "install"}, args...)...).Exits(2).Stderr, said)
	}
	assert.Contains(t, n.census("timer", "install", "--system").Exits(3).Stderr, "use sudo")
	assert.NotContains(t, n.Systemctl("list-unit-files"), "census-")
}
