package haystack

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// Prose is seeded, varied text with no digits in it, long enough for that many tokens.
func Prose(tokens int) string {
	const bytesPerToken = 6 // above any tokenizer's for plain English
	random := rand.New(rand.NewPCG(1, 1))
	choose := func(choices string) func() string {
		list := strings.Split(choices, ",")
		return func() string { return list[random.IntN(len(list))] }
	}
	when := choose("At dawn,In late autumn,After the storm,Before the fair,On market day,That winter,Years later," +
		"During the harvest,By evening,Every spring,Soon after noon,In the dry season,Once the bells had " +
		"rung,Against all advice")
	who := choose("miller,surveyor,ferryman,teacher,glassblower,beekeeper,mayor,printer,shepherd,doctor,weaver,pilot," +
		"archivist,carpenter,baker,astronomer,gardener,tailor,engineer,fisherman")
	did := choose("repaired,measured,painted,sold,borrowed,described,carried,studied,lost,cleaned,sketched,inspected," +
		"wrapped,ordered,moved,admired,weighed,copied")
	kind := choose(
		"narrow,heavy,borrowed,forgotten,wooden,curious,ancient,fragile,crooked,splendid,plain,enormous,damp,foreign")
	what := choose(
		"ladder,map,kettle,lantern,boat,ledger,saddle,clock,barrel,telescope,carpet,plough,violin,basket,mirror,anchor")
	where := choose(
		"beside the river,behind the chapel,near the old quarry,under the bridge,in the orchard,at the harbour," +
			"along the north road,outside the school,across the valley,on the hill,in the square,below the mill")
	then := choose(
		"and nobody objected,although it rained,while the others slept,as was the custom,and wrote home about it," +
			"because the roads were shut,but said little of it,to the surprise of the village,and then went " +
			"fishing,with great care")

	var text strings.Builder
	for text.Len() < tokens*bytesPerToken {
		for range 3 + random.IntN(5) {
			fmt.Fprintf(&text, "%s the %s %s the %s %s %s, %s. ", when(), who(), did(), kind(), what(), where(), then())
		}
		text.WriteString("\n")
	}
	return text.String()
}
