package configs

import "census/harness/config"

// Load reads a preset as a config in the working folder.
func Load(name string) (*config.Config, error) {
	text, err := Preset(name)
	if err != nil {
		return nil, err
	}
	return config.Parse(name+".yaml", text)
}
