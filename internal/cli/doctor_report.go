package cli

import "github.com/cordwood/cordwood/internal/doctor"

// doctorReport is a doctor.Report in JSON, with no field left out.
type doctorReport struct {
	Findings []findingReport `json:"findings"`
	Checked  []doctor.Check  `json:"checked"`
	Skipped  []skipReport    `json:"skipped"`
}

type findingReport struct {
	Kind     doctor.Kind     `json:"kind"`
	Severity doctor.Severity `json:"severity"`
	Subject  subjectReport   `json:"subject"`
	Summary  string          `json:"summary"`
	Details  []string        `json:"details"`
	Fixes    []fixReport     `json:"fixes"`
}

type subjectReport struct {
	Type doctor.SubjectType `json:"type"`
	Name *string            `json:"name"`
}

type fixReport struct {
	Advice    string   `json:"advice"`
	Command   *string  `json:"command"`
	Args      []string `json:"args"`
	LosesData bool     `json:"loses_data"`
}

type skipReport struct {
	Check  *doctor.Check `json:"check"`
	Reason string        `json:"reason"`
}

func newDoctorReport(found doctor.Report) doctorReport {
	report := doctorReport{Findings: []findingReport{}, Checked: orEmpty(found.Checked), Skipped: []skipReport{}}
	for _, f := range found.Findings {
		finding := findingReport{f.Kind, f.Severity, subjectReport{f.Subject.Type, nullIfZero(f.Subject.Name)}, f.Summary, orEmpty(f.Details), []fixReport{}}
		for _, fix := range f.Fixes {
			finding.Fixes = append(finding.Fixes, fixReport{fix.Advice, nullIfZero(fix.Command), orEmpty(fix.Args), fix.LosesData})
		}
		report.Findings = append(report.Findings, finding)
	}
	for _, skip := range found.Skipped {
		report.Skipped = append(report.Skipped, skipReport{nullIfZero(skip.Check), skip.Reason})
	}
	return report
}
