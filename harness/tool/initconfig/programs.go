package initconfig

// ProgramsAt gives the folder of the llama.cpp that a --programs flag means.
func ProgramsAt(typed string) (string, error) { return programsNear(absolute(typed)) }
