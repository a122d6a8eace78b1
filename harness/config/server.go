package config

// Server says how to start and reach an OpenAI-compatible server.
type Server struct {
	// Command is the program and its arguments inside the image.
	Command []string `yaml:"command"`
	Port    int      `yaml:"port"`
	// Health is the path that answers 200 once the model is loaded.
	Health string `yaml:"health"`
	APIKey string `yaml:"api_key"`
}
